"""Draws as a NetCDF-4 file in ArviZ's layout.

HDF5 lays out a skeleton in which every variable is one contiguous hole, and the values are spliced
into the holes as the file is read. So no second copy of the draws exists, in memory or on disk.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnode.posterior.export.export import Metadata, as_text
from bnode.posterior.export.pieces import Piece, literal
from bnode.posterior.export.selection import DrawSelection

LEADING = ("chain", "draw")
INTEGER, READING = np.dtype("<i8"), np.dtype("<f8")
BLOCK_DRAWS = 4096


class Readings(Protocol):
    """The metrics of the steps at which the draws were kept."""

    names: Sequence[str]

    def at(self, name: str, chain: int, steps: Sequence[int]) -> NDArray[np.float64]: ...


def as_netcdf(
    excerpt: DrawSelection, metadata: Metadata, readings: Readings, lay_out: Callable[[str], str]
) -> list[Piece]:
    """`lay_out` gives the answer of `netcdf_skeleton` to a plan."""
    posterior, statistics = _Group(excerpt), _Group(excerpt)
    for name, shape in excerpt.shapes.items():
        axes = {f"{name}_dim_{axis}": size for axis, size in enumerate(shape[2:])}
        posterior.add(name, excerpt.dtype.str, excerpt.array(name), axes)
    statistics.add("step", INTEGER.str, _integers([excerpt.steps] * len(excerpt.chains)))
    for name in readings.names:
        statistics.add(name, READING.str, _metric(excerpt, readings, name))

    # The steps are a variable, and the chains a coordinate.
    described = as_text({key: metadata[key] for key in metadata if key not in ("steps", "chains")})
    groups = {"posterior": posterior, "sample_stats": statistics}
    plan = {
        "attributes": described,
        # ArviZ's functions often hand on the posterior alone, which must not lose its warnings.
        "groups": {"posterior": posterior.plan(described), "sample_stats": statistics.plan({})},
    }
    return [
        literal(base64.b64decode(part["bytes"]))
        if "bytes" in part
        else groups[part["group"]].values[part["variable"]]
        for part in json.loads(lay_out(json.dumps(plan)))
    ]


class _Group:
    def __init__(self, excerpt: DrawSelection) -> None:
        self._dimensions = {"chain": len(excerpt.chains), "draw": len(excerpt.draws)}
        self._variables = {name: {"type": INTEGER.str, "dimensions": [name]} for name in LEADING}
        self.values = {"chain": _integers(excerpt.chains), "draw": _integers(excerpt.draws)}

    def add(self, name: str, kind: str, values: Piece, axes: Mapping[str, int] = {}) -> None:
        """A variable shaped [chain, draw, *axes]."""
        self._dimensions |= axes
        self._variables[name] = {"type": kind, "dimensions": [*LEADING, *axes]}
        self.values[name] = values

    def plan(self, attributes: dict[str, str]) -> dict[str, Any]:
        return {
            "attributes": {"inference_library": "bnode"} | attributes,
            "dimensions": self._dimensions,
            "variables": self._variables,
        }


def _integers(values: ArrayLike) -> Piece:
    return literal(np.asarray(values, INTEGER).tobytes())


def _metric(excerpt: DrawSelection, readings: Readings, name: str) -> Piece:
    size = READING.itemsize * len(excerpt.chains) * len(excerpt.steps)
    read = partial(_read_metric, excerpt, partial(readings.at, name))
    # From the values, since a job that goes back after a divergence writes some steps twice.
    digest = hashlib.sha256()
    for chunk in read(0, size):
        digest.update(chunk)
    return Piece(size, read, digest.hexdigest())


def _read_metric(
    excerpt: DrawSelection,
    at: Callable[[int, Sequence[int]], NDArray[np.float64]],
    start: int,
    stop: int,
) -> Iterator[bytes]:
    while start < stop:
        index, within = divmod(start, READING.itemsize)
        row, draw = divmod(index, len(excerpt.steps))
        values = at(excerpt.chains[row], excerpt.steps[draw : draw + BLOCK_DRAWS])
        chunk = values.astype(READING).tobytes()[within:][: stop - start]
        start += len(chunk)
        yield chunk
