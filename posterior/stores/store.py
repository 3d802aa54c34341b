"""What every store does. Names are relative, with `/` between their parts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol


class StoreError(OSError):
    """The store is full, out of reach or refusing. The message names it, and holds no secret."""


class Entry(NamedTuple):
    name: str
    size_bytes: int
    version: str
    """Changes when the file is written again."""


class Store(Protocol):
    @property
    def url(self) -> str:
        """The URL from which `open_store` gives the same store in another process."""
        ...

    def within(self, folder: str) -> "Store":
        """The store of the files under `folder`."""
        ...

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Writes a file durably. After a write that failed, it may be absent, old or empty."""
        ...

    def takes_at_once(self, size_bytes: int) -> bool:
        """Whether writes of this total size may run together, without making each other fail."""
        ...

    def read(self, name: str, start: int, stop: int) -> bytes:
        """Bytes `start` to `stop` of a file: fewer if it is shorter, and none if it is missing."""
        ...

    def entries(self) -> Iterator[Entry]:
        """Lists every file at any depth. The files under one folder come together."""
        ...

    def delete(self, names: Sequence[str]) -> None:
        """Deletes these files. A file that is missing is no error."""
        ...

    def clear(self) -> None:
        """Deletes every file."""
        ...
