"""A proxy with a lab's own certificate, and no server behind it."""

import ssl
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from bnode.client import ApiError, Client, ClientError


class BadGateway(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(HTTPStatus.BAD_GATEWAY)


@pytest.fixture
def proxy_url(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), BadGateway) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_the_certificate_and_then_the_absent_server_are_named(proxy_url, tmp_path, monkeypatch):
    with Client(proxy_url) as client, pytest.raises(ClientError, match="set SSL_CERT_FILE"):
        client.job("any")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    with Client(proxy_url) as client, pytest.raises(ApiError, match="proxy there cannot reach"):
        client.job("any")
