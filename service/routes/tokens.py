"""Making, listing and revoking named tokens."""

import re
import secrets
from datetime import datetime
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from pydantic import BaseModel, ConfigDict, Field, field_validator
from sqlalchemy import select

from bnode.service.database.connection import now
from bnode.service.database.tables import Token
from bnode.service.redaction import TOKEN_PREFIX
from bnode.service.routes.access import OWNERS_TOKEN, Access, authorise, hash_of
from bnode.service.routes.arguments import Document, json_body
from bnode.service.routes.context import TheService
from bnode.spec.section import FieldError, Section, parse_as

NAME_PATTERN = "^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$"


async def require_owner(access: Annotated[Access, Depends(authorise)]) -> None:
    """Refuses all but the owner: a token that could make others would outlive its revocation."""
    if access != Access.OWNER:
        message = f"Only the owner's token manages tokens: use {OWNERS_TOKEN}."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)


router = APIRouter(prefix="/tokens", tags=["tokens"], dependencies=[Depends(require_owner)])


class TokenRequest(Section):
    name: Annotated[str, Field(json_schema_extra={"pattern": NAME_PATTERN})]
    read_only: bool = False
    """It may read, download, validate and predict, and change nothing."""

    @field_validator("name")
    @classmethod
    def _plain(cls, name: str) -> str:
        if not re.fullmatch(NAME_PATTERN, name):
            message = "Use 1 to 64 ASCII letters and digits. All but the first may also be _ . @ -"
            raise FieldError("", message)
        return name


class TokenView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    read_only: bool
    created_at: datetime


class NewToken(TokenView):
    token: str


class Tokens(BaseModel):
    items: list[TokenView]


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=json_body(TokenRequest))
def create_token(service: TheService, document: Document, response: Response) -> NewToken:
    """Makes a named token. This answer is the only place where the token itself appears."""
    request, secret = parse_as(TokenRequest, document), TOKEN_PREFIX + secrets.token_hex(32)
    with service.database.writing() as session:
        if session.get(Token, request.name):
            message = f"There is a token {request.name!r}: revoke it, or choose another name."
            raise HTTPException(HTTPStatus.CONFLICT, message)
        token = Token(**dict(request), sha256=hash_of(secret), created_at=now(session))
        session.add(token)
    response.headers["Cache-Control"] = "no-store"
    return NewToken(**dict(TokenView.model_validate(token)), token=secret)


@router.get("")
def list_tokens(service: TheService) -> Tokens:
    with service.database.reading() as session:
        by_name = session.scalars(select(Token).order_by(Token.name))
        return Tokens(items=[TokenView.model_validate(each) for each in by_name])


@router.delete("/{name}", status_code=HTTPStatus.NO_CONTENT)
def revoke_token(service: TheService, name: str) -> None:
    """Revokes a token: its next request is refused, and its event streams end. Its jobs go on."""
    with service.database.writing() as session:
        if (token := session.get(Token, name)) is None:
            # The name is not repeated, since the token itself is easily given in its place.
            message = "No token has that name: `bnode token list` and GET /v1/tokens list them."
            raise HTTPException(HTTPStatus.NOT_FOUND, message)
        session.delete(token)
