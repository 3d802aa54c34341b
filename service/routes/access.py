"""Who is calling, and what they may do."""

import hashlib
import secrets
from enum import IntEnum, auto
from http import HTTPStatus
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from bnode.service.dashboard.passes import OWNER, PAGE_KEY_HEADER, Passes
from bnode.service.database.tables import Token
from bnode.service.routes.context import Service, TheService

# By their functions' names. Any other route that is not a GET or a HEAD counts as a change.
POSTS_THAT_ONLY_READ = (
    *("validate_job", "predict", "simulate"),
    *("show_observations", "read_spec_text", "write_spec_text"),
)
OWNERS_TOKEN = "the server's BNODE_TOKEN, or the contents of the file 'token' in its home"
# Built once, as it is asked at every request.
_READ_ONLY = select(Token.read_only).where(Token.sha256 == bindparam("sha256"))


class Access(IntEnum):
    """What a caller may do, from the least to the most."""

    NONE = 0
    READ = auto()
    FULL = auto()
    OWNER = auto()


Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Credentials(NamedTuple):
    """The token and the cookie of a request. The cookie counts only if there is no token."""

    token: str
    holder: str | None
    """The holder whom the token names: `OWNER`, or else the token's hash, which may be unknown."""
    cookie: str
    cookies: Passes
    """The sessions that the request's page key opens."""


async def _credential(service: TheService, bearer: Bearer, request: Request) -> Credentials:
    token, holder = bearer.credentials if bearer else "", None
    if token:
        owners = service.token, service.local_key
        is_owner = any(secrets.compare_digest(token.encode(), each.encode()) for each in owners)
        holder = OWNER if is_owner else hash_of(token)
    cookies = Passes.cookies(service.token, request.headers.get(PAGE_KEY_HEADER, ""))
    # To SameSite, a page from another port of this host is the same site.
    is_own_page = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    cookie = request.cookies.get(cookies.cookie_name, "") if is_own_page else ""
    return Credentials(token, holder, cookie, cookies)


Credential = Annotated[Credentials, Depends(_credential)]


def hash_of(token: str) -> str:
    """What is stored of a named token. It is 256 random bits, so it needs no salt or slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()


def holder_access(session: Session, holder: str | None) -> Access:
    if holder == OWNER:
        return Access.OWNER
    read_only = session.connection().scalar(_READ_ONLY, {"sha256": holder})
    return {None: Access.NONE, True: Access.READ, False: Access.FULL}[read_only]


async def access_of(service: Service, credential: Credentials) -> Access:
    """The caller's access. It is never cached, so a revocation or sign-out holds at once."""
    token, holder, cookie, cookies = credential

    def read(session: Session) -> Access:
        if token:
            return holder_access(session, holder)
        return min(holder_access(session, cookies.holder(session, cookie)), Access.FULL)

    if holder == OWNER:
        return Access.OWNER
    return await service.look_up(read) if token or cookie else Access.NONE


def unauthorised(opening: str) -> HTTPException:
    """A 401, whose message goes on from `opening` to say where a token comes from."""
    message = f"{opening} with a token from `bnode token create`, or with {OWNERS_TOKEN}."
    return HTTPException(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})


async def authorise(service: TheService, credential: Credential, request: Request) -> Access:
    """A dependency that refuses an unknown caller, and any change by a read-only token."""
    if not (access := await access_of(service, credential)):
        raise unauthorised(
            f"The token is {'wrong or revoked' if credential.token else 'missing'}. Send "
            "'Authorization: Bearer TOKEN'"
        )
    reads = request.method in ("GET", "HEAD") or request.scope["route"].name in POSTS_THAT_ONLY_READ
    if access == Access.READ and not reads:
        message = "This token is read-only: ask the server's owner for a full one."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)
    return access
