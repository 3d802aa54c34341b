"""The entry point of every helper process. `helper.HelperProcess` starts it.

Calls arrive on standard input. For each, standard output gets one message as the call begins, and
one with its `result`, its expected `error` or its unexpected `failure`.
"""

import os
import pkgutil
import resource
import sys
import threading
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import IO, Any

import psutil
from pydantic import ConfigDict, validate_call

from bnode.service.processes.messages import receive, send
from bnode.service.redaction import filter_stderr, printable_lines, redact


def main(function_name: str, niceness: int, memory_limit_bytes: int) -> None:
    """Answers calls to the function until the parent ends this process, or itself ends."""
    os.nice(niceness)
    # A library or a custom layer may print, which must not pass for a reply.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    filter_stderr(redact, printable_lines)
    sys.stdout = sys.stderr
    calls: SimpleQueue[dict[str, Any]] = SimpleQueue()
    # Before the function is imported, as torch takes seconds in which the parent may end.
    threading.Thread(target=_listen, args=[requests, calls], daemon=True).start()

    with_checked_arguments = validate_call(config=ConfigDict(arbitrary_types_allowed=True))
    function = with_checked_arguments(pkgutil.resolve_name(function_name))
    if memory_limit_bytes:
        _limit_memory(memory_limit_bytes)
    while True:
        _answer(function, replies, **calls.get())


def _listen(requests: IO[bytes], calls: SimpleQueue[dict[str, Any]]) -> None:
    """Queues calls. The system closes the pipe however the parent ends, and this process ends."""
    try:
        while True:
            calls.put(receive(requests))
    except EOFError:
        os._exit(0)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def _answer(
    function: Callable[..., object], replies: IO[bytes], arguments: list[Any], errors: list[str]
) -> None:
    send(replies, "began")
    try:
        send(replies, {"result": function(*arguments)})
    except Exception as error:
        for index, name in enumerate(errors):
            if isinstance(error, pkgutil.resolve_name(name)):
                send(replies, {"error": index, "arguments": error.args})
                return
        traceback.print_exc()
        send(replies, {"failure": type(error).__name__})


def _limit_memory(more_bytes: int) -> None:
    """Makes an allocation fail once the process holds that much more than it does now."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    ceiling = psutil.Process().memory_info().data + more_bytes
    if soft == resource.RLIM_INFINITY or ceiling < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
