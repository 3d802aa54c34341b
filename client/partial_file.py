"""A file that takes its name only once it is whole."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bnode.client.errors import ClientError

# Leaves room for the suffixes within a file system's 255.
NAME_BYTES = 230


class PartialFile:
    """The bytes so far, and a note of what they are the start of. Both outlast the process."""

    def __init__(self, target: Path, path: Path, file: BinaryIO, *, replace: bool) -> None:
        self.file, self.path, self._target, self._replace = file, path, target, replace
        self._note_path = path.with_name(f"{path.name}.json")

    @property
    def size(self) -> int:
        return self.file.seek(0, os.SEEK_END)

    def note(self) -> bytes:
        return self._note_path.read_bytes() if self._note_path.exists() else b""

    def begin(self, note: str | None = None) -> None:
        """Drops what was there. Without a note, nothing is kept if the file is not finished."""
        self.file.truncate(0)
        self._note_path.unlink(missing_ok=True)
        if note is not None:
            self._note_path.write_text(note, "utf-8")

    def finish(self) -> Path:
        """Gives the file the target's name, once its bytes are on the disk."""
        self.file.flush()
        os.fsync(self.file.fileno())
        if not self._replace and os.path.lexists(self._target):
            raise self._name_is_taken()
        self._note_path.unlink(missing_ok=True)
        return self.path.replace(self._target)

    def already_saved(self, sha256: str) -> Path | None:
        """The target, if it may not be replaced and has this digest. Other bytes are an error."""
        if self._replace or not os.path.lexists(self._target):
            return None
        with self._target.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise self._name_is_taken()
        return self._target

    def _name_is_taken(self) -> ClientError:
        return ClientError(
            f"{self._target} exists, and holds something else than this download: name another "
            "file, or name that one to replace it (--output, or the path in Python)."
        )

    def drop_if_useless(self) -> None:
        """Deletes an unfinished file that has no bytes, or no note to go on from."""
        if _is_at(self.file, self.path) and not (self.path.stat().st_size and self.note()):
            self._note_path.unlink(missing_ok=True)
            self.path.unlink()


@contextmanager
def partial_file(target: Path, *, replace: bool = True) -> Iterator[PartialFile]:
    """Opens the partial file of `target`, once no other process is saving to that name."""
    name = os.fsencode(target.name)[:NAME_BYTES].decode(errors="ignore")
    path = target.parent / f"{name}.bnode-partial"
    try:
        if target.is_dir():
            raise ClientError(f"Cannot save {target}, which is a folder: name a file.")
        with _locked(path) as file:
            partial = PartialFile(target, path, file, replace=replace)
            try:
                yield partial
            finally:
                partial.drop_if_useless()
    except OSError as error:
        raise ClientError(
            f"Cannot save {target} ({error.strerror}): choose another place."
        ) from None


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    while True:
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if _is_at(file, path):  # Or else the process before has finished it, or dropped it.
                yield file
                return


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
