"""A worker that imports all it needs while it waits to be told its job over its standard input."""

import os
import socket
import sys
import threading
from importlib import import_module

from bnode.service.worker import process as worker

MESSAGE_BYTES = 256


def main() -> None:
    # A job that comes early starts its heartbeat, and then waits for the rest of this import.
    threading.Thread(
        target=import_module, args=["bnode.service.worker.attempt"], name="import"
    ).start()
    line = socket.socket(fileno=sys.stdin.fileno())
    arguments, files, *_ = socket.recv_fds(line, MESSAGE_BYTES, 2)
    if not arguments:
        os._exit(0)  # The server has gone, and the import is not worth waiting for.
    log, lock = files
    os.set_inheritable(lock, False)
    for stream in sys.stdout, sys.stderr:
        os.dup2(log, stream.fileno())
    worker.main(*arguments.decode().split())


if __name__ == "__main__":
    main()
