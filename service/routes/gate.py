"""Turns away what a browser sends on behalf of another site, before any route sees it.

A site can point a name of its own at this server, which only the Host header gives away. It cannot
do that with an IP address or with `localhost`, so those need no listing.
"""

import ipaddress
import re
from collections.abc import Iterable
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bnode.service.dashboard.passes import PAGE_KEY_HEADER
from bnode.service.routes.problems import problem

PAGE_KEY_QUERY = re.compile(rb"page_key=([0-9a-f]+)")


class Gate:
    """ASGI middleware that refuses a request with a foreign Host or Origin header."""

    def __init__(self, app: ASGIApp, listening_on: str, allowed_hosts: Iterable[str]) -> None:
        self._app, self._sites = app, {_site(host) for host in allowed_hosts}
        self._names = {_name(site) for site in self._sites} | {"localhost", _name(listening_on)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unsniffable(message: Message) -> None:
            """Answers hold users' text, which no browser may take for a page or a script."""
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Content-Type-Options"] = "nosniff"
            await send(message)

        # A link's page key is moved into the header, since routes refuse unknown parameters.
        if found := PAGE_KEY_QUERY.fullmatch(scope.get("query_string", b"")):
            scope = {**scope, "query_string": b""}
            MutableHeaders(scope=scope)[PAGE_KEY_HEADER] = found[1].decode()
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_unsniffable)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # Only HTTP/1.0 may leave it out, as some health checks do and no browser does.
        host = headers.get("Host", "localhost")
        if _name(host) not in self._names and not _is_address(_name(host)):
            return problem(
                HTTPStatus.BAD_REQUEST,
                f"This server does not answer to the name {_name(host)!r:.100}. If that is one of "
                "its names, add it to BNODE_ALLOWED_HOSTS and restart the server.",
            )
        origin = headers.get("Origin")
        if origin is not None and not self._is_own(origin, host):
            return problem(
                HTTPStatus.FORBIDDEN,
                f"A page from {origin!r:.100} may not call this server. If that is its own "
                "address behind a proxy, add the name, with any port, to BNODE_ALLOWED_HOSTS and "
                "restart the server.",
            )
        return None

    def _is_own(self, origin: str, host: str) -> bool:
        """Whether `origin` is this server. Another port of the same machine is another site."""
        scheme, _, authority = origin.partition("://")
        return scheme in ("http", "https") and _site(authority) in {_site(host), *self._sites}


def _site(authority: str) -> str:
    """A host and port, without the default ports that a browser would leave out."""
    return re.sub(r":(80|443)$", "", authority.lower())


def _name(authority: str) -> str:
    return re.sub(r"\.?(:\d+)?$", "", authority.lower(), count=1)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True
