"""Parts of a split, which stay on disk if the split is there."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import Examples, Indices, Inputs, MappedRows


@dataclass(frozen=True)
class Subset:
    split: str
    indices: Indices
    """Where its examples stand in the split."""
    inputs: Inputs
    labels: NDArray[Any]

    @classmethod
    def of(cls, split: str, examples: Examples, limit: int | None) -> "Subset":
        """The same examples at every call, and all of them if the limit allows."""
        indices = choose_rows(len(examples.labels), limit)
        if len(indices) == len(examples.labels):
            return cls(split, indices, *examples)
        return cls(split, indices, rows_of(examples.inputs, indices), examples.labels[indices])

    def __len__(self) -> int:
        return len(self.indices)


def choose_rows(count: int, limit: int | None) -> Indices:
    """At random, because even spacing could fall in step with the order of the classes."""
    if limit is None or count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))


def rows_of(inputs: Inputs, rows: slice | Indices) -> Inputs:
    if isinstance(inputs, MappedRows):
        return replace(inputs, indices=inputs.indices[rows])
    return inputs[rows]


def blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]
