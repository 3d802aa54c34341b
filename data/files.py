"""A user's files as the readers get them, and the state of one reading."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from bnode.data.arrays import DataError
from bnode.data.uploads.limits import UNPACKED_BYTES, Limit, LimitError
from bnode.data.uploads.options import Options

HEAD_BYTES = 4096
# Hidden files, and what operating systems and authors leave beside their data.
NOT_DATA = re.compile(
    r"(^|/)(\.|__MACOSX/|@eaDir/|~\$"
    r"|(thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.txt|\.md)?)$)",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    """One file of an upload."""

    name: str
    """The user's name for it, with its folders. Never used as a path."""
    path: Path

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    def as_folder(self) -> str:
        """The prefix of what the file holds, where several files stand for folders."""
        return f"{PurePosixPath(self.name).with_suffix('')}/"


@dataclass(frozen=True)
class Reading:
    """One reading of files: the options that the user gave, and the guesses made so far."""

    options: Options
    folder: Path
    """Where the arrays are to be written."""
    guesses: list[str] = field(default_factory=list)
    unpacked_bytes: Limit = field(default_factory=lambda: UNPACKED_BYTES)

    def guess(self, message: str) -> None:
        if message not in self.guesses:
            self.guesses.append(message)

    def check_room(self, size_bytes: int, subject: str) -> None:
        """Raises a LimitError if `subject` needs more bytes than the limit or the disk allows."""
        self.unpacked_bytes.check(size_bytes, subject)
        if size_bytes > (free := shutil.disk_usage(self.folder).free):
            raise LimitError(
                f"{subject} needs {size_bytes:,} bytes, and the server's disk has {free:,} free: "
                "make room there, or upload fewer or smaller examples."
            )


def quoted(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    remaining = iter(items)
    shown = ", ".join(f"{item!r:.100}" for item in islice(remaining, most))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more:,} more" if more else shown


def as_paths(inputs: object) -> list[Path] | None:
    """`inputs` as a list of paths, or None if it is neither a path nor a list of them."""
    listed: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
    if listed and all(isinstance(item, str | os.PathLike) for item in listed):
        return [Path(item).expanduser() for item in listed]
    return None


def link_files(paths: Sequence[Path], folder: Path) -> list[Entry]:
    """Local files and folders as entries: links in `folder`, since readers delete archives."""
    entries: list[Entry] = []
    for name, path in (found for given in paths for found in _files(given)):
        if not (path.is_file() and os.access(path, os.R_OK)):
            raise DataError(f"There is no file {path} that can be read: check the path.")
        (link := folder / f"link-{len(entries)}").symlink_to(path.resolve())
        entries.append(Entry(os.fsencode(name).decode(errors="replace"), link))
    return entries


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield path.name, path
        return
    walked = os.walk(path, followlinks=True)
    inner = (Path(folder, name).relative_to(path) for folder, _, names in walked for name in names)
    for name in sorted(file.as_posix() for file in inner):
        if not NOT_DATA.search(name):
            yield f"{path.resolve().name}/{name}", path / name
