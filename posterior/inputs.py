"""New inputs, checked against the training data and laid out like it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.manifest import Manifest

# Inputs this many times larger or smaller than the training data are probably on another scale.
SUSPECT_RATIO = 100


def prepare_inputs(inputs: Any, manifest: Manifest) -> NDArray[np.float32]:
    if manifest.input_names and (isinstance(inputs, Mapping) or hasattr(inputs, "columns")):
        inputs = _encode_columns(inputs, manifest.input_names)
    values, shape = np.asarray(inputs, dtype=np.float32), manifest.input_shape
    if values.shape[1:] != shape:
        if shape[0] == 1 and values.ndim and values.shape[1:] == shape[1:]:
            values = values[:, None]
        elif values.shape[1:] == (*shape[1:], shape[0]):
            values = np.moveaxis(values, -1, 1)
    if values.shape[1:] != shape or not len(values):
        raise ValueError(
            f"inputs must have shape [examples, {', '.join(map(str, shape))}] with at least "
            f"one example, not {list(values.shape)}."
        )
    if not np.isfinite(values).all():
        example = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(f"Example {example} holds NaN or infinity: fill it in or leave it out.")
    _warn_of_other_scale(float(values.max()), *manifest.input_range)
    return np.ascontiguousarray(values)


def _encode_columns(table: Any, names: Sequence[str]) -> NDArray[Any]:
    """Takes columns by name, whatever their order. `colour=red` is 1 where colour is red."""
    features: list[NDArray[Any]] = []
    matched: dict[str, NDArray[np.bool_]] = {}
    for name in names:
        if name in table:
            features.append(np.asarray(table[name], dtype=np.float32))
            continue
        column = max((str(key) for key in table if name.startswith(f"{key}=")), key=len, default="")
        if not column:
            raise ValueError(f"inputs lack the column for {name!r}: the model takes {list(names)}.")
        features.append(np.asarray(table[column], dtype=str) == name.removeprefix(f"{column}="))
        matched[column] = matched.get(column, False) | features[-1]
    for column, known in matched.items():
        if not known.all():
            row = int(known.argmin())
            raise ValueError(
                f"Example {row} has the {column} {str(np.asarray(table[column])[row])!r}, which "
                "the training data never had: correct it or leave it out."
            )
    return np.stack(features, axis=-1)


def _warn_of_other_scale(largest: float, low: float, high: float) -> None:
    if 0 < largest <= 1 < high / SUSPECT_RATIO or 0 < high <= 1 < largest / SUSPECT_RATIO:
        warnings.warn(
            f"The largest input is {largest:g}, but the training data ran from {low:g} to "
            f"{high:g}. Pass inputs on that scale: the posterior applies its own scaling.",
            stacklevel=4,
        )
