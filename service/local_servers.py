"""How a client on a server's own machine finds that server, and gets in without a token.

On a shared machine anyone may listen on a loopback port, so the home's token is never sent to one.
Each server instead writes a key of its own into the home, in a file that is named for its machine
and address and stays locked while it runs. A key dies with its server, so it is worthless to
whoever takes the port next.
"""

import fcntl
import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

FOLDER = "servers"
LOOPBACK = {4: "127.0.0.1", 6: "::1"}
EVERY_INTERFACE = {4: "0.0.0.0", 6: "::"}

logger = logging.getLogger(__name__)


class LocalServer(NamedTuple):
    address: str
    """An IP address, since `localhost` stands for two, and another program may have the other."""
    key: str


@contextmanager
def announce(home: Path, listener: socket.socket, key: str) -> Iterator[None]:
    """Tells the home's clients that the server with this key has the listener's address."""
    path = _key_file(home, *listener.getsockname()[:2])
    with ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.unlink(missing_ok=True)
            path.touch(mode=0o600)
            file = stack.enter_context(path.open("r+b", buffering=0))
            stack.callback(_remove_if_unreplaced, path, os.fstat(file.fileno()))
            file.write(key.encode())
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:  # On a full disk the server must start, so that jobs can go.
            logger.warning("Clients need BNODE_TOKEN, as %s cannot be written: %s", path, error)
        yield


def find_server(home: Path, host: str, port: int) -> LocalServer | None:
    """The home's server that runs at this loopback address now, if there is one."""
    for given in LOOPBACK.values() if host == "localhost" else [host]:
        parsed = ipaddress.ip_address(given)
        address = LOOPBACK[parsed.version] if parsed.is_unspecified else str(parsed)
        for bound in (address, EVERY_INTERFACE[parsed.version]):
            if key := _key_of_running_server(_key_file(home, bound, port)):
                return LocalServer(address, key)
    return None


def _key_file(home: Path, address: str, port: int) -> Path:
    # Machines may share a home, and each has a loopback of its own.
    return home / FOLDER / f"{socket.gethostname()}_{address.replace(':', '-')}_{port}"


def _remove_if_unreplaced(path: Path, written: os.stat_result) -> None:
    """The next server on this port may have started while this one finished its requests."""
    with suppress(OSError):
        if os.path.samestat(path.stat(), written):
            path.unlink()


def _key_of_running_server(path: Path) -> str | None:
    with suppress(OSError), path.open(encoding="ascii") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None
