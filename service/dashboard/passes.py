"""What a browser holds in place of a token: the key of a sign-in link, or a session's cookie.

Each is a random secret that counts while the database has its digest, so it outlives a restart,
and ending it holds at once on every server. The digest is keyed with the owner's token, so all
passes end when that token changes.

A cookie counts only together with a page key, which is a random text.
A browser sends a cookie to every port of a host, and so to other users' servers on a shared
machine. The dashboard therefore keeps a key in the browser's local storage, which belongs to one
port, and sends it in a header. A link to a download can set no header, and has it in its query.
"""

import hmac
import secrets
from dataclasses import dataclass, field

from sqlalchemy import delete
from sqlalchemy.orm import Session

from bnode.service.database.connection import now
from bnode.service.database.tables import PassRecord

OWNER = "owner"
"""The holder of a pass that stands for the owner's token. Any other is a named token's SHA-256."""
LINK_SECONDS = 3600
COOKIE_SECONDS = 30 * 24 * 3600
PAGE_KEY_HEADER = "Bnode-Page-Key"


@dataclass(frozen=True)
class Passes:
    """All passes of one purpose. A secret that was issued for another purpose is unknown here."""

    owners_token: str = field(repr=False)
    purpose: str
    seconds: int

    @classmethod
    def links(cls, owners_token: str) -> "Passes":
        """The keys of sign-in links."""
        return cls(owners_token, "link", LINK_SECONDS)

    @classmethod
    def cookies(cls, owners_token: str, page_key: str) -> "Passes":
        """The cookies that count only together with this page key."""
        return cls(owners_token, f"cookie {page_key!r}", COOKIE_SECONDS)

    @property
    def cookie_name(self) -> str:
        """A name that differs by home and page key, so servers on one host keep their sessions."""
        return f"bnode_{self._digest('name')[:8]}"

    def issue(self, session: Session, holder: str) -> str:
        """Makes a pass for `holder`, and returns its secret."""
        secret, present = secrets.token_hex(16), now(session)
        session.execute(delete(PassRecord).where(PassRecord.expires_at <= present))
        expiry = present + self.seconds
        session.add(PassRecord(digest=self._digest(secret), holder=holder, expires_at=expiry))
        return secret

    def holder(self, session: Session, secret: str) -> str | None:
        """The pass's holder. None if no such pass was issued, or it has ended or expired."""
        record = session.get(PassRecord, self._digest(secret))
        return record.holder if record and now(session) < record.expires_at else None

    def end(self, session: Session, secret: str) -> str | None:
        """Ends the pass. Returns its holder, if it was valid until now."""
        holder = self.holder(session, secret)
        session.execute(delete(PassRecord).where(PassRecord.digest == self._digest(secret)))
        return holder

    def _digest(self, secret: str) -> str:
        message = f"{self.purpose} {secret}".encode()
        return hmac.digest(self.owners_token.encode(), message, "sha256").hex()
