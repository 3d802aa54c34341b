"""Signing a browser in and out."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from bnode.service.dashboard.passes import COOKIE, cookie_name
from bnode.service.routes.access import Access, Credential, access_of, admit_browser
from bnode.service.routes.context import TheService

router = APIRouter(prefix="/dashboard/session", include_in_schema=False)


class Session(BaseModel):
    signed_in: bool
    read_only: bool


@router.get("")
async def show_session(service: TheService, credential: Credential, response: Response) -> Session:
    access = await access_of(service, credential)
    response.headers["Cache-Control"] = "no-store"
    return Session(signed_in=bool(access), read_only=access == Access.READ)


@router.post("", status_code=HTTPStatus.NO_CONTENT)
async def sign_in(
    service: TheService, credential: Credential, request: Request, response: Response
) -> None:
    """Exchanges a bearer token, or the key of the server's link, for a cookie."""
    response.set_cookie(
        cookie_name(service.token),
        await admit_browser(service, credential),
        max_age=COOKIE.seconds,
        httponly=True,
        samesite="strict",
        # Only the browser knows for sure whether a proxy in between speaks TLS.
        secure=request.headers.get("Origin", request.url.scheme).startswith("https"),
    )


@router.delete("", status_code=HTTPStatus.NO_CONTENT)
async def sign_out(service: TheService, response: Response) -> None:
    response.delete_cookie(cookie_name(service.token), httponly=True, samesite="strict")
