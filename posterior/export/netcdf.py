"""Draws as a NetCDF-4 file in ArviZ's layout.

HDF5 writes only to a file that it can seek in, so h5netcdf, netCDF4 and xarray would each need a
whole copy of the draws before a download's first byte. Instead h5netcdf lays out a skeleton in
which every variable is one contiguous hole, and the values are spliced in as the file is read.
"""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnode.posterior.export.export import Metadata, as_text
from bnode.posterior.export.pieces import Piece, literal, sha256_of
from bnode.posterior.export.selection import DrawSelection

LEADING = ("chain", "draw")
INTEGER, READING = np.dtype("<i8"), np.dtype("<f8")
BLOCK_DRAWS = 4096


class Readings(Protocol):
    """The metrics of the steps at which the draws were kept."""

    names: Sequence[str]

    def at(self, name: str, chain: int, steps: Sequence[int]) -> NDArray[np.float64]:
        """One chain's value of a metric at each of the steps, and NaN where it has none."""
        ...


def as_netcdf(
    selected: DrawSelection, metadata: Metadata, readings: Readings, lay_out: Callable[[str], str]
) -> list[Piece]:
    """The groups `posterior` and `sample_stats`, with a variable for each parameter or reading.

    `lay_out` runs `netcdf_skeleton.lay_out`, wherever HDF5 may be loaded, with JSON in and out.
    """
    posterior, statistics = _Group(selected), _Group(selected)
    for name, shape in selected.shapes.items():
        axes = {f"{name}_dim_{axis}": size for axis, size in enumerate(shape[2:])}
        posterior.add(name, selected.dtype.str, selected.array(name), axes)
    statistics.add("step", INTEGER.str, _integers([selected.steps] * len(selected.chains)))
    for name in readings.names:
        statistics.add(name, READING.str, _metric(selected, readings, name))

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
    """The plan of one NetCDF group, and the `values` of each of its variables."""

    def __init__(self, selected: DrawSelection) -> None:
        self._dimensions = {"chain": len(selected.chains), "draw": len(selected.draws)}
        self._variables = {name: {"type": INTEGER.str, "dimensions": [name]} for name in LEADING}
        self.values = {"chain": _integers(selected.chains), "draw": _integers(selected.draws)}

    def add(self, name: str, dtype: str, values: Piece, axes: Mapping[str, int] = {}) -> None:
        """Adds a variable shaped [chain, draw, *axes]."""
        self._dimensions |= axes
        if "/" in name or name in self._dimensions or axes.keys() & self._variables.keys():
            raise ValueError(f"NetCDF cannot hold the name {name!r}: rename it, or choose npz.")
        self._variables[name] = {"type": dtype, "dimensions": [*LEADING, *axes]}
        self.values[name] = values

    def plan(self, attributes: dict[str, str]) -> dict[str, Any]:
        return {
            "attributes": {"inference_library": "bnode"} | attributes,
            "dimensions": self._dimensions,
            "variables": self._variables,
        }


def _integers(values: ArrayLike) -> Piece:
    return literal(np.asarray(values, INTEGER).tobytes())


def _metric(selected: DrawSelection, readings: Readings, name: str) -> Piece:
    size = READING.itemsize * len(selected.chains) * len(selected.steps)
    read = partial(_read_metric, selected, partial(readings.at, name))
    # The values are hashed, since a job that goes back after a divergence rewrites some steps.
    return Piece(size, read, sha256_of(read(0, size)).hex())


def _read_metric(
    selected: DrawSelection,
    at: Callable[[int, Sequence[int]], NDArray[np.float64]],
    start: int,
    stop: int,
) -> Iterator[bytes]:
    while start < stop:
        index, within = divmod(start, READING.itemsize)
        row, draw = divmod(index, len(selected.steps))
        values = at(selected.chains[row], selected.steps[draw : draw + BLOCK_DRAWS])
        chunk = values.astype(READING).tobytes()[within:][: stop - start]
        start += len(chunk)
        yield chunk
