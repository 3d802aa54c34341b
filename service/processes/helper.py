"""Calls a function in a child process, so that the parent need not import it or die with it.

    with HelperProcess("bnode.service.thumbnails:draw_thumbnails") as helper:
        images = helper.call(request, seconds=120, errors=[DataError])

Arguments and results are JSON with NumPy arrays anywhere in it; nothing is pickled. The child
converts each argument to the type that the function declares, such as a path or a pydantic model.
"""

import asyncio
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Self, cast

from bnode.service.processes.messages import receive, send
from bnode.service.settings import environment_without_token

ENTRY_POINT = "bnode.service.processes.child"


class HelperError(RuntimeError):
    """A helper process died, overran its time, or raised an error that the caller did not name."""

    def __init__(self, cause: str, *, began: bool = True) -> None:
        super().__init__(cause)
        self.began = began
        """False if the process died before it took the call, which is then safe to repeat."""


class HelperProcess:
    """One child process, which answers calls to one function, one at a time, until it is closed.

    It starts at once, and ends with its parent however that ends. It gets none of the server's
    tokens, nor the database's URL, and secrets are redacted from what it prints.

    Args:
        function: What to call, as `package.module:name`. Only the child imports it.
        environment: Variables to set in the child, beside those that it inherits.
        memory_limit_bytes: How much the child may allocate after its imports. 0 is no limit.
        niceness: How far to lower the child's priority.
        log_file: Where to append what the child prints. By default, to the parent's standard error.
    """

    def __init__(
        self,
        function: str,
        *,
        environment: Mapping[str, str] = {},
        memory_limit_bytes: int = 0,
        niceness: int = 0,
        log_file: Path | None = None,
    ) -> None:
        arguments = function, str(niceness), str(memory_limit_bytes)
        with log_file.open("ab") if log_file else nullcontext() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", ENTRY_POINT, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**environment_without_token(), **environment},
                # In a session of its own it is spared Ctrl-C, which is for the parent to handle.
                # But Linux weighs niceness only within a session.
                start_new_session=not niceness,
            )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._calling = threading.Lock()

    def call(
        self,
        *arguments: object,
        seconds: float | None = None,
        errors: Sequence[type[Exception]] = (),
    ) -> Any:
        """Calls the function, and returns its result as JSON and arrays.

        Args:
            arguments: The function's positional arguments.
            seconds: How long the call may take, imports included. Then the process is killed.
            errors: The errors that the function may raise. Such an error is raised here, as the
                first of these classes that it is an instance of, made from its `args`.

        Raises:
            HelperError: For any other error, whose traceback the child prints, and for a process
                that died or was killed.
        """
        names = [f"{error.__module__}:{error.__qualname__}" for error in errors]
        with self._calling:
            reply = self._exchange({"arguments": arguments, "errors": names}, seconds)
        if "error" in reply:
            raise errors[reply["error"]](*reply["arguments"])
        if "failure" in reply:
            raise HelperError(reply["failure"])
        return reply["result"]

    async def call_async(self, *arguments: object, errors: Sequence[type[Exception]] = ()) -> Any:
        """`call` for an event loop. Cancelling it, as `asyncio.timeout` does, ends the process."""
        # Long calls would use up the loop's own few threads.
        thread = ThreadPoolExecutor(1, "helper process")
        try:
            return await asyncio.wrap_future(thread.submit(self.call, *arguments, errors=errors))
        except asyncio.CancelledError:
            self._process.kill()
            await asyncio.to_thread(self.close)
            raise
        finally:
            thread.shutdown(wait=False)

    def close(self) -> None:
        """Kills the process and waits for its end. A call in another thread gets a HelperError."""
        self._process.kill()
        self._process.wait()
        with self._calling, suppress(BrokenPipeError):
            self._replies.close()
            self._requests.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, request: dict[str, object], seconds: float | None) -> dict[str, Any]:
        if self._replies.closed:
            raise HelperError("closed", began=False)
        began, started = False, time.monotonic()
        timer = threading.Timer(seconds or 0, self._process.kill)
        if seconds is not None:
            timer.start()
        try:
            send(self._requests, request)
            began = bool(receive(self._replies))
            return dict(receive(self._replies))
        except (BrokenPipeError, EOFError):
            cause = f"status {self._process.wait()}"
            if seconds is not None and time.monotonic() - started >= seconds:
                cause = f"stopped after {seconds:g} s"
            raise HelperError(cause, began=began) from None
        finally:
            timer.cancel()
