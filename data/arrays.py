"""Examples, in memory or in a mapped file, and their statistics."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.spec.dataset import Scaling

CHUNK_BYTES = 4 << 20

Indices = NDArray[np.int64]


class DataError(ValueError):
    """Data that cannot be used. The message names the file or data set, and the fix."""


@dataclass(frozen=True)
class MappedRows:
    """Some rows of an array on disk. They take memory only while they are being read."""

    mapped: np.memmap[Any, Any]
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice | Indices) -> NDArray[Any]:
        values = np.asarray(self.mapped[self.indices[rows]])
        if isinstance(self.mapped.base, mmap.mmap):
            # The pages stay in the system's cache, but no longer count against this process.
            self.mapped.base.madvise(mmap.MADV_DONTNEED)
        return values

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.mapped.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.asarray(self.mapped).dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.mapped[:1].nbytes


Inputs = NDArray[Any] | MappedRows


class Examples(NamedTuple):
    inputs: Inputs
    """uint8, float32 or float64, shaped [example, channel, ...], as stored: not scaled."""
    labels: NDArray[Any]
    """int64 indices into the data set's classes, or float64 values shaped [example, target]."""

    def take(self, indices: Indices) -> "Examples":
        if isinstance(self.inputs, np.memmap):
            return Examples(MappedRows(self.inputs, indices), self.labels[indices])
        return Examples(self.inputs[indices], self.labels[indices])


class Loaded(NamedTuple):
    """A whole data set. Its inputs may be a `numpy.memmap`, which is then never read whole."""

    examples: Examples
    splits: dict[str, Indices]
    """The examples of `train`, and of `validation` and `test` if it brings those."""

    @classmethod
    def joining(cls, **parts: Examples) -> "Loaded":
        """One data set from the examples of each split."""
        joined = Examples(*map(np.concatenate, zip(*parts.values(), strict=True)))
        sizes = {name: len(part.labels) for name, part in parts.items()}
        return cls(joined, consecutive_splits(sizes))


def consecutive_splits(sizes: dict[str, int]) -> dict[str, Indices]:
    """The indices of splits of these sizes, when they are stored one after another."""
    stops = np.cumsum(list(sizes.values()))
    return dict(zip(sizes, np.split(np.arange(stops[-1]), stops[:-1]), strict=True))


def chunks(inputs: Inputs) -> Iterator[NDArray[Any]]:
    """All rows in order, a few megabytes at a time."""
    rows = max(1, CHUNK_BYTES * len(inputs) // max(1, inputs.nbytes))
    return (inputs[start : start + rows] for start in range(0, len(inputs), rows))


def hold_out(
    indices: Indices, labels: NDArray[Any], count: int, seed: int
) -> tuple[Indices, Indices]:
    """The rest of `indices`, and `count` of them at random with each class in proportion.

    Picking at even intervals from the examples grouped by class is exact to one example a class,
    and copes with a class of one, which scikit-learn's stratified split refuses.
    """
    random = np.random.default_rng(seed)
    order = random.permutation(indices)
    if labels.ndim == 1:
        order = order[np.argsort(labels[order], kind="stable")]
    picked = (np.arange(count) * len(order) + random.integers(len(order))) // count
    return np.sort(np.delete(order, picked)), np.sort(order[picked])


def summarise(values: Inputs) -> tuple[Scaling, tuple[float, float]]:
    """Each channel's mean and deviation, and the least and greatest value, in one pass."""
    channels = values.shape[1]
    # Sums about a typical value stay exact where the mean dwarfs the deviation.
    origin = values[:1].reshape(channels, -1)[:, :1].astype(np.float64)
    sums, squares, count, low, high = np.zeros(channels), np.zeros(channels), 0, np.inf, -np.inf
    for chunk in chunks(values):
        offsets = chunk.reshape(len(chunk), channels, -1) - origin
        sums += offsets.sum(axis=(0, 2))
        squares += np.einsum("ecp,ecp->c", offsets, offsets)
        count += offsets[:, 0].size
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
    deviation = np.sqrt((squares / count - (sums / count) ** 2).clip(min=0))
    mean, deviation = origin[:, 0] + sums / count, np.where(deviation > 0, deviation, 1)
    return Scaling(mean=mean.tolist(), deviation=deviation.tolist()), (low, high)
