"""Draws as a NetCDF-4 file in ArviZ's layout.

HDF5 writes only to a file that it can seek in, so h5netcdf, netCDF4 and xarray would each need a
whole copy of the draws before a download's first byte. Instead h5netcdf lays out a skeleton in
which every variable is one contiguous hole, and the values are spliced in as the file is read.
"""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnode.posterior.export.export import Metadata, as_text
from bnode.posterior.export.pieces import Piece, literal, sha256_of
from bnode.posterior.export.pointwise import Coordinate, Pointwise, Variable
from bnode.posterior.export.selection import DrawSelection

INTEGER, READING, FLAG = np.dtype("<i8"), np.dtype("<f8"), np.dtype("?")
# The metrics that ArviZ expects to be no floats. They are 0 where nothing was recorded.
METRIC_TYPES = dict.fromkeys(("diverging", "reached_max_depth"), FLAG) | dict.fromkeys(
    ("tree_depth", "n_steps", "failed_solves"), INTEGER
)
BLOCK_DRAWS = 4096


class Readings(Protocol):
    """The metrics of the steps at which the draws were kept."""

    names: Sequence[str]

    def at(self, name: str, chain: int, steps: Sequence[int]) -> NDArray[np.float64]:
        """One chain's value of a metric at each of the steps, and NaN where it has none."""
        ...


def as_netcdf(
    selected: DrawSelection,
    metadata: Metadata,
    readings: Readings,
    lay_out: Callable[[str], str],
    pointwise: Pointwise,
    arrays: Sequence[tuple[Variable, Piece]],
) -> list[Piece]:
    """The groups `posterior` and `sample_stats`, and those of the `pointwise` `arrays`.

    `lay_out` runs `netcdf_skeleton.lay_out`, wherever HDF5 may be loaded, with JSON in and out.
    """
    groups, draws = (
        defaultdict[str, _Group](_Group),
        {"chain": selected.chains, "draw": selected.draws},
    )
    leading, named = {name: len(it) for name, it in draws.items()}, selected.manifest.named_axes()
    for name, shape in selected.shapes.items():
        own = {axis: it.name for it in named for axis in [it.places.get(name)] if axis is not None}
        axes = {own.get(axis, f"{name}_dim_{axis}"): size for axis, size in enumerate(shape[2:])}
        groups["posterior"].add(name, selected.dtype, selected.array(name), leading | axes)
    steps = _integers([selected.steps] * len(selected.chains))
    groups["sample_stats"].add("step", INTEGER, steps, leading)
    for name in readings.names:
        dtype = METRIC_TYPES.get(name, READING)
        groups["sample_stats"].add(name, dtype, _metric(selected, readings, name, dtype), leading)
    for each, values in arrays:
        axes = each.axes if each.group == "observed_data" else leading | each.axes
        groups[each.group].add(each.name, np.dtype(each.dtype), values, axes)

    labels = draws | {axis.name: axis.labels for axis in named}
    coordinates = {name: Coordinate(dimension=name, values=it) for name, it in labels.items()}
    # The steps are a variable, and the chains a coordinate.
    described = as_text({key: metadata[key] for key in metadata if key not in ("steps", "chains")})
    # ArviZ's functions often hand on the posterior alone, which must not lose its warnings.
    plans = {"posterior": groups["posterior"].plan(described, coordinates)}
    for name in sorted(groups.keys() - plans.keys()):
        noted = {"observations": pointwise.note} if pointwise.note else {}
        plans[name] = groups[name].plan(noted, coordinates | pointwise.coordinates)
    return [
        literal(base64.b64decode(part["bytes"]))
        if "bytes" in part
        else groups[part["group"]].values[part["variable"]]
        for part in json.loads(lay_out(json.dumps({"attributes": described, "groups": plans})))
    ]


class _Group:
    """The plan of one NetCDF group, and the `values` of each of its variables."""

    def __init__(self) -> None:
        self._dimensions, self._variables = dict[str, int](), dict[str, dict[str, Any]]()
        self.values: dict[str, Piece] = {}

    def add(self, name: str, dtype: np.dtype[Any], values: Piece, axes: Mapping[str, int]) -> None:
        self._dimensions |= axes
        if "/" in name or name in self._dimensions or axes.keys() & self._variables.keys():
            raise ValueError(f"NetCDF cannot hold the name {name!r}: rename it, or choose npz.")
        # NetCDF has no booleans, and xarray reads bytes with this attribute as such.
        stored, attributes = ("i1", {"dtype": "bool"}) if dtype == FLAG else (dtype.str, {})
        self._variables[name] = {"type": stored, "dimensions": [*axes], "attributes": attributes}
        self.values[name] = values

    def plan(self, attributes: dict[str, str], known: Mapping[str, Coordinate]) -> dict[str, Any]:
        """It takes those of the `known` coordinates that lie along its dimensions."""
        coordinates = {
            name: {"dimension": each.dimension, "values": list(each.values)}
            for name, each in known.items()
            if each.dimension in self._dimensions and name not in self._variables
        }
        if others := [name for name in coordinates if name not in self._dimensions]:
            attributes = attributes | {"coordinates": " ".join(others)}
        return {
            "attributes": {"inference_library": "bnode"} | attributes,
            "dimensions": self._dimensions,
            "coordinates": coordinates,
            "variables": self._variables,
        }


def _integers(values: ArrayLike) -> Piece:
    return literal(np.asarray(values, INTEGER).tobytes())


def _metric(selected: DrawSelection, readings: Readings, name: str, dtype: np.dtype[Any]) -> Piece:
    size = dtype.itemsize * len(selected.chains) * len(selected.steps)
    read = partial(_read_metric, selected, partial(readings.at, name), dtype)
    # The values are hashed, since a job that goes back after a divergence rewrites some steps.
    return Piece(size, read, sha256_of(read(0, size)).hex())


def _read_metric(
    selected: DrawSelection,
    at: Callable[[int, Sequence[int]], NDArray[np.float64]],
    dtype: np.dtype[Any],
    start: int,
    stop: int,
) -> Iterator[bytes]:
    while start < stop:
        index, within = divmod(start, dtype.itemsize)
        row, draw = divmod(index, len(selected.steps))
        values = at(selected.chains[row], selected.steps[draw : draw + BLOCK_DRAWS])
        values = values if dtype == READING else np.nan_to_num(values)
        chunk = values.astype(dtype).tobytes()[within:][: stop - start]
        start += len(chunk)
        yield chunk
