"""Signing a browser in and out, and making the links that sign one in."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from bnode.service.dashboard.passes import Passes
from bnode.service.routes.access import (
    Access,
    Credential,
    access_of,
    admit_browser,
    end_pass,
    holder_of_token,
)
from bnode.service.routes.context import Service, TheService

router = APIRouter(prefix="/dashboard", include_in_schema=False)


class Session(BaseModel):
    signed_in: bool
    read_only: bool


class Link(BaseModel):
    fragment: str
    """What follows the dashboard's address. It begins with #, so no proxy sees or logs it."""


def issue_link(service: Service, holder: str) -> Link:
    """Makes a link that signs one browser in as `holder`."""
    with service.database.writing() as session:
        return Link(fragment=f"#/?key={Passes.links(service.token).issue(session, holder)}")


@router.post("/links", status_code=HTTPStatus.CREATED)
async def create_link(service: TheService, credential: Credential, response: Response) -> Link:
    """Exchanges a bearer token for a link that signs one browser in."""
    response.headers["Cache-Control"] = "no-store"
    return await run_in_threadpool(issue_link, service, await holder_of_token(service, credential))


@router.get("/session")
async def show_session(service: TheService, credential: Credential, response: Response) -> Session:
    access = await access_of(service, credential)
    response.headers["Cache-Control"] = "no-store"
    return Session(signed_in=bool(access), read_only=access == Access.READ)


@router.post("/session", status_code=HTTPStatus.NO_CONTENT)
async def sign_in(
    service: TheService, credential: Credential, request: Request, response: Response
) -> None:
    """Exchanges a bearer token, or the key of a link, for a cookie."""
    holder, cookies = await admit_browser(service, credential), credential.cookies

    def replace_session() -> str:
        with service.database.writing() as session:
            # The browser is about to forget its present cookie, and could then never end it.
            cookies.end(session, credential.cookie)
            return cookies.issue(session, holder)

    response.set_cookie(
        cookies.cookie_name,
        await run_in_threadpool(replace_session),
        max_age=cookies.seconds,
        httponly=True,
        samesite="strict",
        # Only the browser knows for sure whether a proxy in between speaks TLS.
        secure=request.headers.get("Origin", request.url.scheme).startswith("https"),
    )


@router.delete("/session", status_code=HTTPStatus.NO_CONTENT)
async def sign_out(service: TheService, credential: Credential, response: Response) -> None:
    """Ends the session on every server, and with it any copy of its cookie."""
    await end_pass(service, credential.cookies, credential.cookie)
    response.delete_cookie(credential.cookies.cookie_name, httponly=True, samesite="strict")
