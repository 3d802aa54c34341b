"""Reaches the server at `BNODE_URL`, or starts one in this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bnode.client.api import Client
from bnode.service.settings import Settings


@contextmanager
def connect(home: Path | None, *, scheduling: bool = False) -> Iterator[Client]:
    """A client of the server at BNODE_URL, or else of one that is started for it on the home."""
    is_remote = home is None and os.environ.get("BNODE_URL")
    with Client() if is_remote else own_server(home, scheduling=scheduling) as client:
        yield client


@contextmanager
def own_server(home: Path | None, *, scheduling: bool) -> Iterator[Client]:
    """A client of a server that runs in this process, for the length of a `with` block."""
    from bnode.service.server import Server

    server = Server(Settings.from_environment(home), "127.0.0.1", 0, spare=False)
    with server.in_background(scheduling=scheduling), Client(server.url, server.token) as client:
        yield client
