"""A client with no token reaches its own home's server, and tells any other listener nothing."""

import shutil
import socket
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from bnode.client import ApiError, Client
from bnode.service.local_servers import LocalServer, announce, find_server
from tests.serving import SMALL_JOB, idle_server

EMPTY_REQUEST = ("GET", "/v1/presets", None, None)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BNODE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@contextmanager
def other_program(port):
    """Listens on the port, and yields a list of the requests that it gets."""
    heard = []

    class Listener(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = self.headers["Authorization"], self.headers["Content-Length"]
            heard.append((self.command, self.path, *headers))
            self.send_response(HTTPStatus.OK)
            self.end_headers()

        def do_POST(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", port), Listener) as program:
        threading.Thread(target=program.serve_forever, daemon=True).start()
        yield heard
        program.shutdown()


def test_the_homes_own_server_is_reached_as_the_owner_also_after_a_restart(home):
    with idle_server(home) as first:
        port = httpx.URL(first.url).port
        client = Client(f"http://localhost:{port}")
        assert client.tokens() == []
        assert client.sign_in_link().startswith(f"http://127.0.0.1:{port}/#/?key=")
        old_key = find_server(home, "127.0.0.1", port).key
    with client, idle_server(home, port), Client(first.url, old_key) as late:
        assert client.validate(SMALL_JOB)["total_steps"] == 200
        with pytest.raises(ApiError, match="wrong or revoked"):
            late.tokens()


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_program_that_takes_over_the_port_gets_neither_a_secret_nor_the_request(
    home, tmp_path, was_killed
):
    with idle_server(home) as server:
        client = Client(server.url)
        client.tokens()
        left_behind = shutil.copytree(home / "servers", tmp_path / "servers")
    assert list((home / "servers").iterdir()) == []
    if was_killed:
        left_behind.replace(home / "servers")
    with client, other_program(httpx.URL(server.url).port) as heard:  # noqa: SIM117
        with pytest.raises(ApiError, match="the request was not sent"):
            client.submit(SMALL_JOB)
    assert heard == [EMPTY_REQUEST]


def test_another_homes_server_asks_for_a_token(home, tmp_path):
    with idle_server(home), idle_server(tmp_path / "other") as other, Client(other.url) as client:  # noqa: SIM117
        with pytest.raises(ApiError, match="BNODE_HOME to this one's home") as caught:
            client.tokens()
    assert caught.value.status == 401


@pytest.mark.parametrize(
    ("bound", "host", "reached"),
    [
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "localhost", "127.0.0.1"),
        ("127.0.0.1", "127.0.0.2", None),
        ("127.0.0.1", "::1", None),
        ("0.0.0.0", "0.0.0.0", "127.0.0.1"),
        ("0.0.0.0", "127.0.0.2", "127.0.0.2"),
        ("0.0.0.0", "::1", None),
    ],
)
def test_a_key_is_for_one_address_of_one_machine(tmp_path, monkeypatch, bound, host, reached):
    with socket.socket() as reserved:
        reserved.bind((bound, 0))
        port = reserved.getsockname()[1]
        with announce(tmp_path, reserved, "key"):
            assert find_server(tmp_path, host, port) == (reached and LocalServer(reached, "key"))
            assert find_server(tmp_path, host, port + 1) is None
            monkeypatch.setattr(socket, "gethostname", lambda: "another-machine")
            assert find_server(tmp_path, host, port) is None
