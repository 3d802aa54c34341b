"""Arrays in plain files, read and written a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from bnode.data.arrays import CHUNK_BYTES, DataError
from bnode.spec.dataset import Shape


@dataclass(frozen=True)
class RawArray:
    """An array in a file. It is not mapped, as a map's pages count against the process."""

    path: Path
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool = False

    @classmethod
    def from_npy(cls, path: Path) -> "RawArray":
        with path.open("rb") as file:
            first_version = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(file)
            return cls(path, file.tell(), shape, dtype, fortran_order)

    def check_length(self, name: str) -> None:
        promised = math.prod(self.shape) * self.dtype.itemsize
        if (held := self.path.stat().st_size - self.offset) < promised:
            row = held * self.shape[0] // promised if self.shape else 0
            raise DataError(
                f"{name} is cut short in row {row}: its shape {list(self.shape)} needs "
                f"{promised:,} bytes and it has {held:,}. Copy or save it again."
            )
        if held > promised:
            raise DataError(
                f"{name} has {held - promised:,} bytes more than its shape {list(self.shape)} "
                "needs: save it again, with one array to a file."
            )

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        """Positions `start:stop` along `axis`."""
        shape = self.shape
        if self.fortran_order:
            shape, axis = shape[::-1], len(shape) - 1 - axis
        block = np.empty((*shape[:axis], stop - start, *shape[axis + 1 :]), self.dtype)
        step_bytes = math.prod(shape[axis + 1 :]) * self.dtype.itemsize
        with self.path.open("rb") as file:
            for index, run in enumerate(block.reshape(math.prod(shape[:axis]), -1)):
                file.seek(self.offset + (index * shape[axis] + start) * step_bytes)
                file.readinto(run.view(np.uint8).data)
        return block.T if self.fortran_order else block

    def blocks(self) -> Iterator[NDArray[Any]]:
        rows = max(1, CHUNK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        for start in range(0, self.shape[0], rows):
            yield self.read(0, start, min(start + rows, self.shape[0]))


@contextmanager
def writing_npy(
    path: Path, shape: Shape, dtype: DTypeLike
) -> Iterator[Callable[[NDArray[Any]], object]]:
    """Starts an .npy file, and gives the function that appends rows to it."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, header)
        yield lambda rows: file.write(np.ascontiguousarray(rows, dtype).data)
