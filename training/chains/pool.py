"""Threads that work on a job's chains side by side. The kernels release Python's lock."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from bnode.training.chains.interruption import BrokenOffError

Item = TypeVar("Item")
Result = TypeVar("Result")

POLL_SECONDS = 0.2


class ChainPool:
    def __init__(self, chains: int, should_stop: Callable[[], bool]) -> None:
        # A server with several CPU slots gives each job its share of the cores in this way.
        share = os.environ.get("OMP_NUM_THREADS", "")
        self.size = min(chains, (share.isdecimal() and int(share)) or len(os.sched_getaffinity(0)))
        self._pool, self._should_stop = ThreadPoolExecutor(self.size, "chain"), should_stop
        self._ending = False

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        futures = [self._pool.submit(work, item) for item in items]
        while True:
            done, pending = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
            for future in done:
                future.result()
            if not pending:
                return [future.result() for future in futures]
            self._should_stop()  # Asking is what shows that the job has not hung.

    def check(self) -> None:
        """For long work to call, now and then."""
        if self._ending or self._should_stop():
            raise BrokenOffError

    def close(self) -> None:
        self._ending = True
        self._pool.shutdown(cancel_futures=True)
