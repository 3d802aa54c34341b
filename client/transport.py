"""Finds the server and its token, and turns every failure of HTTP into a ClientError."""

import ipaddress
import os
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from bnode.client.errors import ApiError, ClientError, DisconnectedError
from bnode.service.local_servers import LocalServer, find_server
from bnode.service.settings import is_sendable, token_from_environment
from bnode.spec.home import home_folder

DEFAULT_URL = "http://127.0.0.1:8000"
# Longer than the pause between an event stream's keep-alive comments.
TIMEOUT = httpx.Timeout(90, connect=10)
# For an answer that comes once the server has read a whole file, however long that takes.
NO_READ_TIMEOUT = httpx.Timeout(90, connect=10, read=None)


class Transport:
    """HTTP requests to one server. The `arguments` of each method are those of httpx."""

    def __init__(self, url: str | None, token: str | None) -> None:
        self._url = _parse_url(url or os.environ.get("BNODE_URL") or DEFAULT_URL)
        local = _is_loopback(self._url.host)
        token = token or token_from_environment()
        if token and not is_sendable(token):
            raise ClientError("A token is printable ASCII on one line: check how it was copied.")
        # Plain HTTP gets a context that trusts nobody, since certificates are slow to load.
        secure = self._url.scheme == "https"
        trust = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx.Client(
            base_url=self._url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            auth=HomeAuth(home_folder(), self._url) if local and not token else None,
            timeout=TIMEOUT,
            trust_env=not local,  # A proxy cannot reach this machine's loopback.
            verify=trust,  # Unlike a proxy, SSL_CERT_FILE holds on the loopback too.
        )

    @contextmanager
    def stream(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **arguments) as response:
                if not response.is_success:
                    raise ApiError(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ClientError(
                    f"The certificate of {self._url} is not trusted ({error}). If it is your "
                    "lab's own, set SSL_CERT_FILE to the certificate that signed it."
                ) from None
            raise DisconnectedError(
                f"No server answers at {self._url} ({error}): start one with `bnode serve`, or "
                "set BNODE_URL."
            ) from None
        except httpx.HTTPError as error:
            raise DisconnectedError(
                f"The connection to {self._url} broke ({error}): check the server, and try again."
            ) from None

    def text(self, method: str, path: str, **arguments: Any) -> str:
        with self.stream(method, path, **arguments) as response:
            response.read()
            return response.text

    def json(self, method: str, path: str, **arguments: Any) -> dict[str, Any]:
        with self.stream(method, path, **arguments) as response:
            if response.headers.get("Content-Type") != "application/json":
                raise ApiError(response)
            response.read()
            document: dict[str, Any] = response.json()
            return document

    def close(self) -> None:
        self._http.close()


class HomeAuth(httpx.Auth):
    """Authorises the requests of a client that has no token, to its own home's server only.

    It looks the server up for every request, since another program may have the port by then.
    """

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


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ClientError(f"{text!r} is not a server's address: write it like {DEFAULT_URL}.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
