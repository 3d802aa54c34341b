"""Columns of metrics as JSON can carry them, thinned for a chart if need be."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from bnode.service.database.metrics import Column, Numbers, json_numbers

# Thinning holds this many at a time, which the processor's cache has room for.
BLOCK_STEPS = 1 << 16

Read = Callable[[str, range], Column]
"""Reads a metric's values at a range of steps."""


class Curves(BaseModel):
    """Metrics by name, each with a value for every entry of `step`."""

    step: list[int]
    """The steps. When thinned, the last step of each bucket."""
    values: dict[str, Numbers]
    """The values. When thinned, the mean of each bucket."""
    low: dict[str, Numbers] | None = None
    """When thinned, the least value in each bucket."""
    high: dict[str, Numbers] | None = None
    """When thinned, the greatest value in each bucket, so that no spike is lost."""


def build_curves(steps: range, names: Sequence[str], read: Read, points: int | None) -> Curves:
    """Reads the named metrics at `steps`, thinned to at most `points` buckets if given."""
    if points is None or points >= len(steps):
        values = {name: json_numbers(name, read(name, steps)) for name in names}
        return Curves(step=list(steps), values=values)
    edges = np.arange(points + 1) * len(steps) // points
    values, low, high = {}, {}, {}
    for name in names:
        thinned = _thin(steps, partial(read, name), edges)
        values[name], low[name], high[name] = (json_numbers(name, part) for part in thinned)
    return Curves(step=(steps.start + edges[1:] - 1).tolist(), values=values, low=low, high=high)


def count_numbers(steps: range, names: Sequence[str], points: int | None) -> int:
    """The number of values that `build_curves` would return for these arguments."""
    return len(names) * (len(steps) if points is None or points >= len(steps) else 3 * points)


def _thin(
    steps: range, read: Callable[[range], Column], edges: NDArray[np.int64]
) -> tuple[Column, Column, Column]:
    """Each bucket's mean, least and greatest. A bucket may reach over several blocks."""
    totals, counts = np.zeros(len(edges) - 1), np.diff(edges)
    low, high = np.full((2, len(totals)), np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        for first in range(0, len(steps), BLOCK_STEPS):
            block = read(steps[first : first + BLOCK_STEPS])
            met = slice(edges.searchsorted(first + 1) - 1, edges.searchsorted(first + len(block)))
            starts = np.maximum(edges[met] - first, 0)
            low[met] = np.fmin(low[met], np.fmin.reduceat(block, starts))
            high[met] = np.fmax(high[met], np.fmax.reduceat(block, starts))
            if (missing := np.isnan(block)).any():
                counts[met] -= np.add.reduceat(missing, starts)
                block = np.where(missing, 0, block)
            totals[met] += np.add.reduceat(block, starts)
        return totals / counts, low, high
