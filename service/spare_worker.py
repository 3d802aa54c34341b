"""A worker that imports all it needs first, and is then told its job over its standard input."""

import os
import socket
import sys

from bnode.service import attempt, worker  # noqa: F401 (the import is the point)

MESSAGE_BYTES = 256


def main() -> None:
    line = socket.socket(fileno=sys.stdin.fileno())
    line.sendall(b".")
    arguments, files, *_ = socket.recv_fds(line, MESSAGE_BYTES, 2)
    if arguments:
        log, lock = files
        os.set_inheritable(lock, False)
        for stream in sys.stdout, sys.stderr:
            os.dup2(log, stream.fileno())
        worker.main(*arguments.decode().split())


if __name__ == "__main__":
    main()
