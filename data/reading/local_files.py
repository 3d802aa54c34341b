"""Files and folders of this machine, as the entries that an upload of them would have."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bnode.data.arrays import DataError
from bnode.data.reading.archives import LITTER
from bnode.data.reading.context import Entry


def as_paths(inputs: object) -> list[Path] | None:
    """None unless `inputs` is a path, or a list of them."""
    listed: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
    if listed and all(isinstance(item, str | os.PathLike) for item in listed):
        return [Path(item).expanduser() for item in listed]
    return None


def link_files(paths: Sequence[Path], folder: Path) -> list[Entry]:
    """Links in `folder` stand for the files, since a reader deletes an archive once it is read."""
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
        if not LITTER.search(name):
            yield f"{path.resolve().name}/{name}", path / name
