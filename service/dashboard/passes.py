"""What a browser holds in place of a token: a signed note of whose it is, and until when.

A link ends up in logs, and a cookie is sent to every port of its host, so neither may be the token
itself. The server stores nothing, so a pass outlives a restart, and ends when the owner's token
changes.
"""

import hmac
import time
from dataclasses import dataclass

OWNER = "owner"
"""The holder, if that is not the SHA-256 of a named token."""


@dataclass(frozen=True)
class Pass:
    purpose: str
    seconds: int

    def issue(self, key: str, holder: str) -> str:
        claim = f"{holder}.{int(time.time()) + self.seconds}"
        return f"{claim}.{self._sign(key, claim)}"

    def holder(self, key: str, text: str) -> str | None:
        """None unless it was issued with this key, for this purpose, and has time left."""
        claim, _, signature = text.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._sign(key, claim).encode()):
            return None
        holder, _, expiry = claim.partition(".")
        return holder if time.time() < int(expiry) else None

    def _sign(self, key: str, claim: str) -> str:
        return hmac.digest(key.encode(), f"{self.purpose} {claim}".encode(), "sha256")[:16].hex()


LINK = Pass("link", seconds=3600)
COOKIE = Pass("cookie", seconds=30 * 24 * 3600)


def cookie_name(key: str) -> str:
    """Each home has its own, so that two servers on one machine do not sign each other out."""
    return f"bnode_{hmac.digest(key.encode(), b'cookie name', 'sha256')[:4].hex()}"
