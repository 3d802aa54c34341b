"""Lays out a NetCDF file, and writes only its coordinates. The server runs this in a helper.

The plan has the file's `attributes` and `groups`, and each group's `attributes`, `dimensions`,
`coordinates` with their values, and `variables`. The result is the file as a sequence of parts,
each either `bytes` in base64 or the `group` and `variable` whose values belong there.
"""

import base64
import io
import os
from collections.abc import Iterator
from typing import Any

import h5netcdf
import h5py
import numpy as np
from numpy.typing import NDArray

Document = dict[str, Any]


class SparseFile(io.RawIOBase):
    """A file in memory that holds only the bytes written to it, however far apart they lie."""

    def __init__(self) -> None:
        self._writes: list[tuple[int, bytes]] = []
        self._position = self.size = 0

    def between(self, start: int, stop: int) -> bytearray:
        contents = bytearray(stop - start)
        for offset, data in self._writes:
            first, last = max(offset, start), min(offset + len(data), stop)
            if first < last:
                contents[first - start : last - start] = data[first - offset : last - offset]
        return contents

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, self._position = self._position, self._position + len(buffer)
        memoryview(buffer).cast("B")[:] = self.between(start, self._position)
        return len(buffer)

    def write(self, buffer: Any) -> int:
        self._writes.append((self._position, data := bytes(buffer)))
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size


def lay_out(plan: Document) -> Iterator[Document]:
    def written(start: int, stop: int) -> Document:
        return {"bytes": base64.b64encode(storage.between(start, stop)).decode()}

    storage, position = SparseFile(), 0
    _write(plan, storage)
    for offset, size, group, variable in sorted(_holes(plan, storage)):
        yield written(position, offset)
        yield {"group": group, "variable": variable}
        position = offset + size
    yield written(position, storage.size)


def _write(plan: Document, storage: SparseFile) -> None:
    with h5netcdf.File(storage, "w") as file:
        file.attrs.update(plan["attributes"])
        for group_name, planned in plan["groups"].items():
            group = file.create_group(group_name)
            group.attrs.update(planned["attributes"])
            group.dimensions = planned["dimensions"]
            for name, coordinate in planned["coordinates"].items():
                labels = _as_array(coordinate["values"])
                group.create_variable(name, (coordinate["dimension"],), labels.dtype, labels)
            for name, variable in planned["variables"].items():
                given = name, tuple(variable["dimensions"]), variable["type"]
                made = group.create_variable(*given, dcpl=_left_unwritten())
                made.attrs.update(variable["attributes"])


def _as_array(labels: list[Any]) -> NDArray[Any]:
    if (array := np.array(labels)).dtype.kind in "if":
        return array
    return np.array([str(label).replace("\0", "") for label in labels], h5py.string_dtype())


def _left_unwritten() -> Any:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return properties


def _holes(plan: Document, storage: SparseFile) -> Iterator[tuple[int, int, str, str]]:
    """The offset, size, group and name of the space that is left for each variable's values."""
    with h5py.File(storage, "r") as file:
        for group, planned in plan["groups"].items():
            for variable in planned["variables"]:
                if (dataset := file[group][variable]).size:
                    yield dataset.id.get_offset(), dataset.nbytes, group, variable
