"""The bodies of requests, as arguments for httpx: JSON, files, and the inputs of a prediction."""

import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from bnode.client.documents import Document
from bnode.client.errors import ClientError

AnyPath = str | os.PathLike[str]


def json_body(document: Document) -> Document:
    """Unlike httpx's own JSON it lets NaN through, for the server to say where that is."""
    body = json.dumps(document, default=_plain, separators=(",", ":"))
    return {"content": body, "headers": {"Content-Type": "application/json"}}


def _plain(value: Any) -> Any:
    """An array as a list, and all else as text, so that an unused column of dates is no error."""
    if hasattr(value, "notna"):  # pandas has several kinds of missing value.
        value = value.astype(object).where(value.notna(), None)
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def prediction_body(
    inputs: Any, dataset: str | None, split: str | None, options: Mapping[str, Any] | None
) -> Iterator[Document]:
    """The body for inputs in any form that `Client.predict` takes, or for a data set."""
    # These are slow to import, and no other request needs them.
    import numpy as np

    from bnode.data.files import as_paths
    from bnode.tasks.prediction import ARRAY_TYPE

    paths = as_paths(inputs)
    check_sources(inputs is not None, dataset, split, stray_options=bool(options and not paths))
    if paths:
        with files_body(paths, {"options": json.dumps(dict(options or {}))}) as body:
            yield body
    elif dataset is not None:
        yield json_body({"dataset": dataset, "split": split})
    elif hasattr(inputs, "items"):  # A data frame's columns, a mapping, or one row.
        yield json_body({"inputs": {str(name): cells for name, cells in inputs.items()}})
    elif hasattr(inputs, "__array__") and (array := np.asarray(inputs)).dtype.kind in "biuf":
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        yield {"content": file.getvalue(), "headers": {"Content-Type": ARRAY_TYPE}}
    else:
        yield json_body({"inputs": inputs})


def check_sources(
    has_inputs: bool, dataset: str | None, split: str | None, *, stray_options: bool
) -> None:
    """Raises a ClientError unless the arguments name exactly one source of inputs."""
    if has_inputs == (dataset is not None):
        raise ClientError("Give either inputs to predict from, or the name of a data set.")
    if split is not None and dataset is None:
        raise ClientError("A split is a part of a data set: name one, or leave the split out.")
    if stray_options:
        raise ClientError("Options say how to read files: give paths, or leave them out.")


@contextmanager
def upload_body(data: Any, fields: Document) -> Iterator[Document]:
    """The form for paths, or for data in memory."""
    listed = data if isinstance(data, list | tuple) else [data]
    with ExitStack() as stack:
        if not all(isinstance(each, str | os.PathLike) for each in listed):
            from bnode.client.frames import saved  # It imports pandas, which is slow.

            listed = [stack.enter_context(saved(data))]
        yield stack.enter_context(files_body(listed, fields))


@contextmanager
def files_body(paths: AnyPath | Sequence[AnyPath], fields: Document) -> Iterator[Document]:
    """A form with the `fields` and a `file` part for each path. A folder travels as a tar."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not listed:
        raise ClientError("There is nothing to upload: name a file or a folder.")
    with ExitStack() as stack:
        try:
            parts = [("file", _open(Path(path).expanduser(), stack)) for path in listed]
        except OSError as error:
            raise ClientError(
                f"Cannot read {error.filename or listed[0]} ({error.strerror}): check the path."
            ) from None
        yield {"files": parts, "data": fields}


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
    """Makes the tar depend on names and contents alone, so a second upload finds the first."""
    member.mtime = member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755
    return member
