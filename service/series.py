"""Columns of metrics as JSON can carry them, thinned for a chart if need be."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from bnode.service.database.metrics import Column

Numbers = list[int | float | None]


class Series(BaseModel):
    step: list[int]
    """When thinned, the last step of each bucket."""
    values: dict[str, Numbers]
    """When thinned, the mean of each bucket."""
    low: dict[str, Numbers] | None = None
    """When thinned, the least value in each bucket."""
    high: dict[str, Numbers] | None = None
    """When thinned, the greatest value in each bucket, so that no spike is lost."""


def to_series(steps: range, columns: Mapping[str, Column], points: int | None) -> Series:
    if points is None or points >= len(steps):
        values = {name: json_numbers(name, column) for name, column in columns.items()}
        return Series(step=list(steps), values=values)
    edges = np.arange(points + 1) * len(steps) // points
    values, low, high = {}, {}, {}
    for name, column in columns.items():
        known = ~np.isnan(column)
        totals = np.add.reduceat(np.where(known, column, 0), edges[:-1])
        with np.errstate(invalid="ignore"):
            values[name] = json_numbers(name, totals / np.add.reduceat(known, edges[:-1]))
        low[name] = json_numbers(name, np.fmin.reduceat(column, edges[:-1]))
        high[name] = json_numbers(name, np.fmax.reduceat(column, edges[:-1]))
    return Series(step=(steps.start + edges[1:] - 1).tolist(), values=values, low=low, high=high)


def json_numbers(name: str, column: Column) -> Numbers:
    """Byte counts as integers, and what is not finite as None."""
    convert = round if name.endswith("_bytes") else float
    return [convert(value) if math.isfinite(value) else None for value in column.tolist()]
