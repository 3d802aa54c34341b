"""Who is calling, and what they may do. No other module looks at a credential."""

import secrets
from enum import IntEnum, auto
from http import HTTPStatus
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from bnode.service.dashboard.passes import COOKIE, LINK, OWNER, cookie_name
from bnode.service.database import tokens
from bnode.service.routes.context import Service, TheService

# By their functions' names. Any other route that is not a GET or a HEAD counts as a change.
POSTS_THAT_ONLY_READ = ("validate_job", "predict")
OWNERS_TOKEN = "the server's BNODE_TOKEN, or the contents of the file 'token' in its home"


class Access(IntEnum):
    NONE = 0
    READ = auto()
    FULL = auto()
    OWNER = auto()


Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Shown(NamedTuple):
    """What a request shows. A cookie counts only where there is no token."""

    token: str = ""
    cookie: str = ""


async def _credential(service: TheService, bearer: Bearer, request: Request) -> Shown:
    if bearer:
        return Shown(token=bearer.credentials)
    # To SameSite, a page from another port of this host is the same site.
    if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        return Shown()
    return Shown(cookie=request.cookies.get(cookie_name(service.token), ""))


Credential = Annotated[Shown, Depends(_credential)]


async def access_of(service: Service, credential: Shown) -> Access:
    """Never cached, so that a revocation holds at once on every server of the database."""
    holder = _holder(service, credential)
    if holder is None:
        return Access.NONE
    if holder == OWNER:
        return Access.OWNER if credential.token else Access.FULL
    read_only = await service.look_up(lambda session: tokens.is_read_only(session, holder))
    return {None: Access.NONE, True: Access.READ, False: Access.FULL}[read_only]


async def admit_browser(service: Service, credential: Shown) -> str:
    """The cookie for a token or a link's key. No cookie buys another, or it would never expire."""
    holder = LINK.holder(service.token, credential.token)
    if holder is None and credential.token and await access_of(service, credential):
        holder = _holder(service, credential)
    if holder is None:
        raise _unauthorised(
            "The token is wrong or revoked, or the link is over an hour old. Sign in"
        )
    return COOKIE.issue(service.token, holder)


def _holder(service: Service, credential: Shown) -> str | None:
    if not credential.token:
        return COOKIE.holder(service.token, credential.cookie)
    is_owner = secrets.compare_digest(credential.token.encode(), service.token.encode())
    return OWNER if is_owner else tokens.hash_of(credential.token)


def _unauthorised(opening: str) -> HTTPException:
    message = f"{opening} with a token from `bnode token create`, or with {OWNERS_TOKEN}."
    return HTTPException(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})


async def authorise(service: TheService, credential: Credential, request: Request) -> Access:
    if not (access := await access_of(service, credential)):
        raise _unauthorised(
            f"The token is {'wrong or revoked' if credential.token else 'missing'}. Send "
            "'Authorization: Bearer TOKEN'"
        )
    reads = request.method in ("GET", "HEAD") or request.scope["route"].name in POSTS_THAT_ONLY_READ
    if access == Access.READ and not reads:
        message = "This token is read-only: ask the server's owner for a full one."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)
    return access


async def require_owner(access: Annotated[Access, Depends(authorise)]) -> None:
    """A token that could make others would outlive its own revocation."""
    if access != Access.OWNER:
        message = f"Only the owner's token manages tokens: use {OWNERS_TOKEN}."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)
