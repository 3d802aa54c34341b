"""What a file format is, and what its reader is handed."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bnode.data.reading.wanted import Unlabelled, Wanted
from bnode.data.uploads.description import Arrays, Table
from bnode.data.uploads.limits import UNPACKED_BYTES, Limit, LimitError
from bnode.data.uploads.options import Options

HEAD_BYTES = 4096


class Entry(NamedTuple):
    """One file of an upload."""

    name: str
    """The user's name for it, with its folders. Never used as a path."""
    path: Path

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)


@dataclass(frozen=True)
class Reading:
    options: Options
    folder: Path
    """Where the arrays are to be written."""
    guesses: list[str] = field(default_factory=list)
    unpacked_bytes: Limit = field(default_factory=lambda: UNPACKED_BYTES)

    def guess(self, message: str) -> None:
        if message not in self.guesses:
            self.guesses.append(message)

    def check_room(self, size_bytes: int, subject: str) -> None:
        self.unpacked_bytes.check(size_bytes, subject)
        if size_bytes > (free := shutil.disk_usage(self.folder).free):
            raise LimitError(
                f"{subject} needs {size_bytes:,} bytes, and the server's disk has {free:,} free: "
                "make room there, or upload fewer or smaller examples."
            )


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[bytes], bool]
    """Given a file's first HEAD_BYTES."""
    read: Callable[[Sequence[Entry], Reading], Arrays | Table]
    """Given all the files that it recognised."""
    read_unlabelled: Callable[[Sequence[Entry], Reading, Wanted], Unlabelled]
    """The same files as inputs for a trained model."""
    options: tuple[str, ...]
    """The options that it heeds. Any other is refused."""


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    remaining = iter(items)
    shown = ", ".join(f"{item!r:.100}" for item in islice(remaining, most))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more:,} more" if more else shown
