"""Remembers what was costly to work out, under the fingerprint of what it came from."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Unlike `lru_cache`, it keeps no argument alive, and takes a value found along the way."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._values: dict[str, Value] = {}

    def find(self, fingerprint: str) -> Value | None:
        return self._values.get(fingerprint)

    def get(self, fingerprint: str, work_out: Callable[[], Value]) -> Value:
        if (value := self.find(fingerprint)) is None:
            value = work_out()
        self.put(fingerprint, value)
        return value

    def put(self, fingerprint: str, value: Value) -> None:
        with self._lock:
            self._values.pop(fingerprint, None)
            self._values[fingerprint] = value
            if len(self._values) > self._capacity:
                del self._values[next(iter(self._values))]
