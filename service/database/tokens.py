"""Named tokens, of which only a hash is stored.

A token is 256 random bits, so a salt or a slow hash would make it no harder to guess.
"""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from bnode.service.database.connection import now
from bnode.service.database.tables import Token
from bnode.service.redaction import TOKEN_PREFIX

# Built once, as it is asked at every request.
_READ_ONLY = select(Token.read_only).where(Token.sha256 == bindparam("sha256"))


def create(session: Session, name: str, *, read_only: bool) -> tuple[Token, str]:
    """Adds a token. Returns its row, and the secret, which cannot be recovered from the row."""
    secret = TOKEN_PREFIX + secrets.token_hex(32)
    token = Token(name=name, sha256=hash_of(secret), read_only=read_only, created_at=now(session))
    session.add(token)
    return token, secret


def is_read_only(session: Session, sha256: str) -> bool | None:
    """Whether the token with that hash is read-only. None if there is no such token."""
    return session.connection().scalar(_READ_ONLY, {"sha256": sha256})


def by_name(session: Session) -> Sequence[Token]:
    return session.scalars(select(Token).order_by(Token.name)).all()


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
