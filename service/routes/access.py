"""Who is calling, and what they may do. No other module looks at a credential."""

import secrets
from enum import IntEnum, auto
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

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


async def _credential(bearer: Bearer) -> str:
    return bearer.credentials if bearer else ""


Credential = Annotated[str, Depends(_credential)]


async def access_of(service: Service, credential: str) -> Access:
    """Never cached, so that a revocation holds at once on every server of the database."""
    if not credential:
        return Access.NONE
    if secrets.compare_digest(credential.encode(), service.token.encode()):
        return Access.OWNER
    read_only = await service.look_up(lambda session: tokens.is_read_only(session, credential))
    return {None: Access.NONE, True: Access.READ, False: Access.FULL}[read_only]


async def authorise(service: TheService, credential: Credential, request: Request) -> Access:
    if not (access := await access_of(service, credential)):
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            f"The token is {'wrong or revoked' if credential else 'missing'}. Send 'Authorization: "
            f"Bearer TOKEN' with one from `bnode token create`, or with {OWNERS_TOKEN}.",
            headers={"WWW-Authenticate": "Bearer"},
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
