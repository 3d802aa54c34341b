"""The `file` parts of an upload. A folder travels as a tar."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from bnode.client.errors import ClientError

AnyPath = str | os.PathLike[str]
Part = tuple[str, tuple[str, IO[bytes]]]


@contextmanager
def file_parts(paths: AnyPath | Sequence[AnyPath]) -> Iterator[list[Part]]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(listed, Sequence):
        raise TypeError(f"Give a path, not a {type(paths).__name__}: save it as CSV or npz first.")
    if not listed:
        raise ClientError("There is nothing to upload: name a file or a folder.")
    with ExitStack() as stack:
        try:
            parts = [("file", _open(Path(path).expanduser(), stack)) for path in listed]
        except OSError as error:
            raise ClientError(
                f"Cannot read {error.filename or listed[0]} ({error.strerror}): check the path."
            ) from None
        yield parts


def _open(path: Path, stack: ExitStack) -> tuple[str, IO[bytes]]:
    is_folder = path.is_dir()
    name = f"{path.resolve().name}.tar" if is_folder else path.name
    name = os.fsencode(name).decode(errors="replace")
    if path.is_file():
        return name, stack.enter_context(path.open("rb"))
    # A pipe is copied too, since a request states its length first.
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    if is_folder:
        with tarfile.open(fileobj=copy, mode="w", dereference=True) as archive:
            archive.add(path, arcname=".", filter=_without_metadata)
    else:
        with path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
    copy.seek(0)
    return name, copy


def _without_metadata(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """So that the same files make the same bytes, and a second upload finds the first."""
    member.mtime = member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755
    return member
