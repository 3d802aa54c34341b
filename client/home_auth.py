"""Authorises the requests of a client that has no token, to its own home's server only."""

from collections.abc import Generator
from pathlib import Path

import httpx

from bnode.client.errors import ApiError
from bnode.service.local_servers import LocalServer, find_server


class HomeAuth(httpx.Auth):
    """Looks the server up for every request, since another program may have its port by then."""

    def __init__(self, home: Path, base_url: httpx.URL) -> None:
        self._home, self._base_url = home, base_url

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        server = self._find()
        if server is None:
            # A request that holds nothing shows what is there, and waits for a starting server.
            url = f"{str(self._base_url).rstrip('/')}/v1/presets"
            answer = yield httpx.Request("GET", url, extensions=request.extensions)
            if (server := self._find()) is None:
                raise self._refusal(answer)
        request.url = request.url.copy_with(host=server.address)
        request.headers["Authorization"] = f"Bearer {server.key}"
        yield request

    def _find(self) -> LocalServer | None:
        url = self._base_url
        return find_server(self._home, url.host, url.port or (443 if url.scheme == "https" else 80))

    def _refusal(self, answer: httpx.Response) -> ApiError:
        if answer.is_server_error:
            return ApiError(answer)
        return ApiError(
            answer,
            f"What answers at {self._base_url} is not a server that runs on this machine from "
            f"the home {self._home}, so the request was not sent. Set BNODE_URL to your server's "
            "address, BNODE_HOME to this one's home, or BNODE_TOKEN to one of its tokens, as a "
            "tunnel, a proxy or a container needs.",
        )
