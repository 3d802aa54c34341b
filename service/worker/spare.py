"""A worker that imports all it needs while it waits to be told its job over its standard input."""

import gc
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

from bnode.service.worker import process as worker
from bnode.tasks.registry import BUILT_IN

MESSAGE_BYTES = 256


def main() -> None:
    hired = threading.Event()
    preparing = threading.Thread(target=_prepare_until, args=[hired], name="import")
    preparing.start()
    line = socket.socket(fileno=sys.stdin.fileno())
    arguments, files, *_ = socket.recv_fds(line, MESSAGE_BYTES, 2)
    if not arguments:
        os._exit(0)  # The server has gone, and the import is not worth waiting for.
    hired.set()
    log, lock = files
    os.set_inheritable(lock, False)
    for stream in sys.stdout, sys.stderr:
        os.dup2(log, stream.fileno())
    # Two threads that import one package can each see a part of it, so the job waits its turn.
    job_id, attempt = arguments.decode().split()
    worker.main(job_id, attempt, wait_for_imports=preparing.join)


def _prepare_until(hired: threading.Event) -> None:
    gc.disable()  # The worker collects again once it has frozen what was imported.
    for prepare in _preparations():
        if hired.is_set():
            return
        prepare()


def _preparations() -> Iterator[Callable[[], object]]:
    """What any job would do first, and then what only some would."""
    yield partial(import_module, "bnode.service.worker.attempt")
    for task in BUILT_IN.values():
        yield from (partial(import_module, module) for module in task.worker_modules)
    yield import_module("bnode.solvers.runtime.jit").prepare_compiler


if __name__ == "__main__":
    main()
