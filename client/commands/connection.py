"""A client for the commands that are useful before any server has been started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bnode.client.api import Client
from bnode.service.settings import Settings


@contextmanager
def connect(home: Path | None) -> Iterator[Client]:
    """To the server at BNODE_URL if that is set, and otherwise straight to the local home."""
    if home is None and os.environ.get("BNODE_URL"):
        with Client() as client:
            yield client
        return
    from bnode.service.server import Server  # Slow to import, and of no use above.

    server = Server(Settings.from_environment(home), "127.0.0.1", 0)
    with server.in_background(scheduling=False), Client(server.url, server.token) as client:
        yield client
