"""Signing a browser in and out, and making the links that sign one in."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from bnode.service.dashboard.passes import Passes
from bnode.service.routes.access import Access, Credential, access_of, holder_access, unauthorised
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
def create_link(service: TheService, credential: Credential, response: Response) -> Link:
    """Exchanges a bearer token for a link. A cookie does not count, or it would never expire."""
    holder = _known(service, credential.holder, "The token is missing, wrong or revoked. Ask")
    response.headers["Cache-Control"] = "no-store"
    return issue_link(service, holder)


@router.get("/session")
async def show_session(service: TheService, credential: Credential, response: Response) -> Session:
    access = await access_of(service, credential)
    response.headers["Cache-Control"] = "no-store"
    return Session(signed_in=bool(access), read_only=access == Access.READ)


@router.post("/session", status_code=HTTPStatus.NO_CONTENT)
def sign_in(
    service: TheService, credential: Credential, request: Request, response: Response
) -> None:
    """Exchanges a bearer token, or the key of a link, for a cookie. The key is then used up."""
    holder = _known(
        service,
        _end_pass(service, Passes.links(service.token), credential.token) or credential.holder,
        "The token is wrong or revoked, or the link has been used or is over an hour old. "
        "Sign in with a new link from `bnode dashboard`,",
    )
    cookies = credential.cookies
    with service.database.writing() as session:
        # The browser is about to forget its present cookie, and could then never end it.
        cookies.end(session, credential.cookie)
        cookie = cookies.issue(session, holder)
    response.set_cookie(
        cookies.cookie_name,
        cookie,
        max_age=cookies.seconds,
        httponly=True,
        samesite="strict",
        # Only the browser knows for sure whether a proxy in between speaks TLS.
        secure=request.headers.get("Origin", request.url.scheme).startswith("https"),
    )


@router.delete("/session", status_code=HTTPStatus.NO_CONTENT)
def sign_out(service: TheService, credential: Credential, response: Response) -> None:
    """Ends the session on every server, and with it any copy of its cookie."""
    _end_pass(service, credential.cookies, credential.cookie)
    response.delete_cookie(credential.cookies.cookie_name, httponly=True, samesite="strict")


def _known(service: Service, holder: str | None, refusal: str) -> str:
    """The holder, unless it has no access: then a 401 that opens with `refusal` is raised."""
    if holder:
        with service.database.reading() as session:
            if holder_access(session, holder):
                return holder
    raise unauthorised(refusal)


def _end_pass(service: Service, passes: Passes, secret: str) -> str | None:
    """Ends a pass and returns its holder. Of several requests at once, only the first gets it."""
    # Looking first keeps a caller who has no pass from holding up the database's writers.
    with service.database.reading() as session:
        if not passes.holder(session, secret):
            return None
    with service.database.writing() as session:
        return passes.end(session, secret)
