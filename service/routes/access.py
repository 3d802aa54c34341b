"""Who is calling, and what they may do. No other module looks at a credential."""

import secrets
from enum import IntEnum, auto
from http import HTTPStatus
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from bnode.service.dashboard.passes import OWNER, PAGE_KEY_HEADER, Passes
from bnode.service.database import tokens
from bnode.service.routes.context import Service, TheService

# By their functions' names. Any other route that is not a GET or a HEAD counts as a change.
POSTS_THAT_ONLY_READ = ("validate_job", "predict")
OWNERS_TOKEN = "the server's BNODE_TOKEN, or the contents of the file 'token' in its home"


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
    cookie: str
    cookies: Passes
    """The sessions that the request's page key opens."""


async def _credential(service: TheService, bearer: Bearer, request: Request) -> Credentials:
    cookies = Passes.cookies(service.token, request.headers.get(PAGE_KEY_HEADER, ""))
    # To SameSite, a page from another port of this host is the same site.
    is_own_page = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    cookie = request.cookies.get(cookies.cookie_name, "") if is_own_page else ""
    return Credentials(bearer.credentials if bearer else "", cookie, cookies)


Credential = Annotated[Credentials, Depends(_credential)]


async def access_of(service: Service, credential: Credentials) -> Access:
    """The caller's access. It is never cached, so a revocation or sign-out holds at once."""
    holder = await _holder(service, credential)
    access = await _access_of_holder(service, holder)
    return access if credential.token else min(access, Access.FULL)


async def holder_of_token(service: Service, credential: Credentials) -> str:
    """The holder of the request's token. A cookie does not count, or it would never expire."""
    holder = await _holder(service, credential) if credential.token else None
    if holder is None or not await _access_of_holder(service, holder):
        raise _unauthorised("The token is missing, wrong or revoked. Ask")
    return holder


async def admit_browser(service: Service, credential: Credentials) -> str:
    """The holder of the request's token, or of a sign-in link's key, which is then used up."""
    holder = await end_pass(service, Passes.links(service.token), credential.token)
    if holder is None and credential.token:
        holder = await _holder(service, credential)
    if holder is None or not await _access_of_holder(service, holder):
        raise _unauthorised(
            "The token is wrong or revoked, or the link has been used or is over an hour old. "
            "Sign in with a new link from `bnode dashboard`,"
        )
    return holder


async def end_pass(service: Service, passes: Passes, secret: str) -> str | None:
    """Ends a pass and returns its holder. Of several requests at once, only the first gets it."""

    def end() -> str | None:
        with service.database.writing() as session:
            return passes.end(session, secret)

    # Looking first keeps a caller who has no pass from holding up the database's writers.
    is_known = await service.look_up(lambda session: passes.holder(session, secret))
    return await run_in_threadpool(end) if is_known else None


async def _holder(service: Service, credential: Credentials) -> str | None:
    token, cookie, cookies = credential
    if token:
        owners = service.token, service.local_key
        is_owner = any(secrets.compare_digest(token.encode(), each.encode()) for each in owners)
        return OWNER if is_owner else tokens.hash_of(token)
    if cookie:
        return await service.look_up(lambda session: cookies.holder(session, cookie))
    return None


async def _access_of_holder(service: Service, holder: str | None) -> Access:
    if holder is None:
        return Access.NONE
    if holder == OWNER:
        return Access.OWNER
    read_only = await service.look_up(lambda session: tokens.is_read_only(session, holder))
    return {None: Access.NONE, True: Access.READ, False: Access.FULL}[read_only]


def _unauthorised(opening: str) -> HTTPException:
    message = f"{opening} with a token from `bnode token create`, or with {OWNERS_TOKEN}."
    return HTTPException(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})


async def authorise(service: TheService, credential: Credential, request: Request) -> Access:
    """A dependency that refuses an unknown caller, and any change by a read-only token."""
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
    """Refuses all but the owner: a token that could make others would outlive its revocation."""
    if access != Access.OWNER:
        message = f"Only the owner's token manages tokens: use {OWNERS_TOKEN}."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)
