"""A store in a folder."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bnode.data.durability import sync
from bnode.posterior.stores.store import Entry, StoreError

UNFINISHED_SUFFIX = ".partial"
HEADROOM_BYTES = 64 << 20


def headroom_bytes(disk_bytes: int) -> int:
    """The space that a store leaves free, so that a database on its disk can still be written."""
    return min(HEADROOM_BYTES, disk_bytes // 10)


@dataclass(frozen=True)
class LocalStore:
    root: Path

    @property
    def url(self) -> str:
        return self.root.as_uri()

    def within(self, folder: str) -> "LocalStore":
        return LocalStore(self.root / folder)

    def write(self, name: str, content: bytes | memoryview) -> None:
        path, unfinished = self.root / name, self.root / f"{name}{UNFINISHED_SUFFIX}"
        with self._translating_errors("written"):
            _make_folder(path.parent)
            if len(content) > _room_bytes(path.parent):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            try:
                unfinished.write_bytes(content)
                sync(unfinished)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
            sync(path.parent)

    def takes_at_once(self, size_bytes: int) -> bool:
        try:
            return size_bytes <= _room_bytes(self.root)
        except OSError:  # The write will make the folder, or say what is wrong with it.
            return False

    def read(self, name: str, start: int, stop: int) -> bytes:
        with self._translating_errors(f"read at {name}"):
            try:
                with (self.root / name).open("rb") as file:
                    file.seek(start)
                    return file.read(stop - start)
            except FileNotFoundError:
                return b""

    def entries(self) -> Iterator[Entry]:
        with self._translating_errors("listed"):
            yield from _walk(str(self.root), "")

    def delete(self, names: Sequence[str]) -> None:
        with self._translating_errors("cleared"):
            for name in names:
                (self.root / name).unlink(missing_ok=True)

    def clear(self) -> None:
        with self._translating_errors("cleared"):
            while self.root.exists():
                with suppress(FileNotFoundError):  # Another server is clearing it too.
                    shutil.rmtree(self.root)

    @contextmanager
    def _translating_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise StoreError(f"The folder {self.root} cannot be {what}: {cause}.") from error


def _room_bytes(folder: Path) -> int:
    disk = shutil.disk_usage(folder)
    return disk.free - headroom_bytes(disk.total)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def _walk(folder: str, prefix: str) -> Iterator[Entry]:
    """The files under `folder`, except any that are deleted during the walk."""
    with suppress(FileNotFoundError), os.scandir(folder) as found:
        for each in found:
            if each.is_dir():
                yield from _walk(each.path, f"{prefix}{each.name}/")
                continue
            with suppress(FileNotFoundError):
                status = each.stat()
                # Unlike the time of the last write, this one cannot be set back by a copy.
                yield Entry(prefix + each.name, status.st_size, str(status.st_ctime_ns))
