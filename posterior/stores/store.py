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
        """From this, `open_store` gives the same store in another process."""
        ...

    def within(self, folder: str) -> "Store": ...

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Once it returns the file outlasts a crash. Otherwise it may be absent, old or empty."""
        ...

    def takes_at_once(self, size_bytes: int) -> bool:
        """Whether writes of so much in all may overlap, with none failing because of the others."""
        ...

    def read(self, name: str, start: int, stop: int) -> bytes:
        """As much as there is of those bytes: none, if the file is missing."""
        ...

    def entries(self) -> Iterator[Entry]:
        """Every file at any depth. Those under one folder come together."""
        ...

    def delete(self, names: Sequence[str]) -> None:
        """A file that is missing is no error."""
        ...

    def clear(self) -> None:
        """Deletes every file."""
        ...
