"""Missing cells among a table's features.

A column that has any gets one more feature, named like `age=`, which is 1 where its cell is empty.
A missing number is filled in with the mean by which that feature is scaled. So the network can
learn what an empty cell means, and no held-out row has a say in the value that fills it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import CHUNK_BYTES, Indices, MappedRows, chunks


def marker_of(column: str) -> str:
    """The name of the feature that marks a column's missing cells."""
    return f"{column}="


def fill_gaps(values: NDArray[Any], names: Sequence[str], means: Sequence[float]) -> None:
    """Fills and marks the NaNs of [example, feature], in place, in features that have a marker."""
    places, markers = _gapped(names)
    rows = max(1, CHUNK_BYTES // values[:1].nbytes)
    for start in range(0, len(values) if places else 0, rows):
        block = values[start : start + rows]
        gaps = np.isnan(block[:, places])
        block[:, places] = np.where(gaps, np.take(means, places), block[:, places])
        block[:, markers] = np.where(gaps, 1, block[:, markers])


def has_gaps(names: Sequence[str] | None) -> bool:
    """Whether a feature of these names may hold NaN until it is filled."""
    return bool(_gapped(names or ())[0])


def known_means(values: np.memmap[Any, Any], rows: Indices) -> list[float]:
    """Each feature's mean over those of `rows` that have it, or 0 if none has."""
    sums, counts = np.zeros(values.shape[1]), np.zeros(values.shape[1])
    for chunk in chunks(MappedRows(values, rows)):
        sums += np.nansum(chunk, axis=0, dtype=np.float64)
        counts += (~np.isnan(chunk)).sum(axis=0)
    return list(sums / counts.clip(min=1))


def _gapped(names: Sequence[str]) -> tuple[list[int], list[int]]:
    """The places of the numbers that have a marker, and of their markers."""
    known = {name: place for place, name in enumerate(names)}
    found = [name for name in names if marker_of(name) in known]
    return [known[name] for name in found], [known[marker_of(name)] for name in found]
