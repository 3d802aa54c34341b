"""What each draw says of each fitted observation, as ArviZ wants it for LOO and its checks.

A kind of job writes these arrays to files, a draw at a time, and a NetCDF download splices them in.
"""

import os
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from bnode.posterior.export.pieces import CHUNK_BYTES, Piece

Group = Literal["sample_stats", "log_likelihood", "posterior_predictive", "observed_data"]


class Coordinate(BaseModel):
    """Labels along one dimension."""

    dimension: str
    values: Sequence[bool] | Sequence[int] | Sequence[float] | Sequence[str]


class Variable(BaseModel):
    """An array in a file of its own. Outside `observed_data` its `axes` follow [chain, draw]."""

    group: Group
    name: str
    dtype: str
    axes: dict[str, int]
    file: str
    sha256: str = ""


class Pointwise(BaseModel):
    variables: list[Variable] = []
    coordinates: dict[str, Coordinate] = {}
    note: str = ""
    """Which observations these are, or why there are none."""

    def open(self, folder: Path) -> list[tuple[Variable, Piece]]:
        """The pieces can be read after the folder has gone, and then alone hold the disk."""
        return [(each, _HeldFile(folder / each.file).piece(each.sha256)) for each in self.variables]


class _HeldFile:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def piece(self, sha256: str) -> Piece:
        return Piece(os.fstat(self._descriptor).st_size, self._read, sha256)

    def _read(self, start: int, stop: int) -> Iterator[bytes]:
        for first in range(start, stop, CHUNK_BYTES):
            yield os.pread(self._descriptor, min(CHUNK_BYTES, stop - first), first)
