"""Lets a worker wait for a store that is full or out of reach."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from bnode.posterior.stores import Entry, Store, StoreError

POLL_SECONDS = 0.1
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 5.0

Result = TypeVar("Result")


@dataclass
class RetryPolicy:
    """Repeats a failed request to a store, with pauses that double."""

    seconds: int
    """How long to keep trying after a request first fails."""
    should_stop: Callable[[], bool]
    """Ends a pause early. Calling it often is also how a worker shows that it has not hung."""
    warn: Callable[[str], None]
    failure: StoreError | None = None
    """The error at which the policy gave up. Every later request fails with it at once."""

    def call(self, request: Callable[[], Result]) -> Result:
        """Returns the request's result, or raises a StoreError once time is up or the job stops."""
        deadline, pause = None, FIRST_PAUSE_SECONDS
        while self.failure is None:
            try:
                return request()
            except StoreError as error:
                if deadline is None:
                    deadline = time.monotonic() + self.seconds
                    self.warn(f"{error} The job waits up to {self.seconds} s for the store.")
                if time.monotonic() >= deadline:
                    self.failure = StoreError(f"{error} The job waited {self.seconds} s for it.")
                elif not self._pause(min(time.monotonic() + pause, deadline)):
                    self.failure = error
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        raise self.failure

    def _pause(self, until: float) -> bool:
        """Sleeps until that monotonic time. Returns False if the job is stopped first."""
        while not self.should_stop():
            if time.monotonic() >= until:
                return True
            time.sleep(POLL_SECONDS)
        return False


@dataclass(frozen=True)
class RetryingStore:
    """A `Store` that retries reads and writes. A failed delete is left for the server's sweep."""

    store: Store
    policy: RetryPolicy

    @property
    def url(self) -> str:
        return self.store.url

    def within(self, folder: str) -> "RetryingStore":
        return replace(self, store=self.store.within(folder))

    def write(self, name: str, content: bytes | memoryview) -> None:
        self.policy.call(partial(self.store.write, name, content))

    def takes_at_once(self, size_bytes: int) -> bool:
        return self.store.takes_at_once(size_bytes)

    def read(self, name: str, start: int, stop: int) -> bytes:
        return self.policy.call(partial(self.store.read, name, start, stop))

    def entries(self) -> Iterator[Entry]:
        return iter(self.policy.call(lambda: list(self.store.entries())))

    def delete(self, names: Sequence[str]) -> None:
        self.store.delete(names)

    def clear(self) -> None:
        self.store.clear()
