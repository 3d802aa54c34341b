"""Finds the server and its token, and turns every failure of HTTP into a ClientError."""

import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from bnode.client.errors import ApiError, ClientError, DisconnectedError
from bnode.client.home_auth import HomeAuth
from bnode.service.settings import is_sendable, token_from_environment
from bnode.spec.home import home_folder

DEFAULT_URL = "http://127.0.0.1:8000"
# Longer than the pause between an event stream's keep-alive comments.
TIMEOUT = httpx.Timeout(90, connect=10)
# For an answer that comes once the server has read a whole file, however long that takes.
PATIENT_TIMEOUT = httpx.Timeout(90, connect=10, read=None)


class Transport:
    def __init__(self, url: str | None, token: str | None) -> None:
        self._url = _checked(url or os.environ.get("BNODE_URL") or DEFAULT_URL)
        local = _is_loopback(self._url.host)
        token = token or token_from_environment()
        if token and not is_sendable(token):
            raise ClientError("A token is printable ASCII on one line: check how it was copied.")
        use_home = local and not token
        self._http = httpx.Client(
            base_url=self._url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            auth=HomeAuth(home_folder(), self._url) if use_home else None,
            timeout=TIMEOUT,
            trust_env=not local,  # A proxy cannot reach this machine's loopback.
            # Unlike a proxy, SSL_CERT_FILE holds there too.
            verify=self._url.scheme != "https" or httpx.create_ssl_context(),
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


def _checked(text: str) -> httpx.URL:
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
