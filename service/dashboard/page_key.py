"""The page key: a random text without which a session's cookie does not count.

A browser sends a cookie to every port of a host, and so to other users' servers on a shared
machine. The dashboard therefore keeps a key in the browser's local storage, which belongs to one
port, and sends it in a header. A link to a download can set no header, and has it in its query.
"""

import re

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

PAGE_KEY_HEADER = "Bnode-Page-Key"
_QUERY = re.compile(rb"page_key=([0-9a-f]+)")


class PageKeyFromQuery:
    """Moves a link's page key into the header, since routes refuse unknown query parameters."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if found := _QUERY.fullmatch(scope.get("query_string", b"")):
            scope = {**scope, "query_string": b""}
            MutableHeaders(scope=scope)[PAGE_KEY_HEADER] = found[1].decode()
        await self._app(scope, receive, send)
