"""New inputs, checked against the training data and laid out like it."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.columns import as_columns, encode_columns
from bnode.posterior.manifest import Manifest

# Images this many times brighter or darker than the training data are probably on another scale.
SUSPECT_RATIO = 100
# So is a table's column whose typical value is this many deviations from the training mean.
SUSPECT_DEVIATIONS = 6

Values = NDArray[np.float32]


def prepare_inputs(inputs: Any, manifest: Manifest) -> Values:
    if manifest.input_names and (columns := as_columns(inputs)) is not None:
        inputs = encode_columns(columns, manifest.input_names)
    try:
        values = _channels_first(np.asarray(inputs, dtype=np.float32), manifest.input_shape)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"inputs must be an array of numbers, or a table's columns by name ({error}). If this "
            "is a file's name, read the file first."
        ) from None
    if values.shape[1:] != manifest.input_shape or not len(values):
        raise ValueError(
            f"inputs must have shape [examples, {', '.join(map(str, manifest.input_shape))}] with "
            f"at least one example, not {list(values.shape)}. Put a single example in a list."
        )
    if not np.isfinite(values).all():
        example = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(f"Example {example} holds NaN or infinity: fill it in or leave it out.")
    if doubt := _doubt_about_scale(values, manifest):
        mend = "Pass inputs as they were uploaded: the posterior applies its own scaling."
        warnings.warn(f"{doubt} {mend}", stacklevel=3)
    return np.ascontiguousarray(values)


def _channels_first(values: Values, shape: tuple[int, ...]) -> Values:
    if not values.ndim or values.shape[1:] == shape:
        return values
    if shape[0] == 1 and values.shape[1:] == shape[1:]:
        return values[:, None]
    return np.moveaxis(values, -1, 1) if values.shape[1:] == (*shape[1:], shape[0]) else values


def _doubt_about_scale(values: Values, manifest: Manifest) -> str | None:
    largest, (low, high) = float(values.max()), manifest.input_range
    if 0 < largest <= 1 < high / SUSPECT_RATIO or 0 < high <= 1 < largest / SUSPECT_RATIO:
        return (
            f"The largest input is {largest:g}, but the training data ran from {low:g} to {high:g}."
        )
    scaling = manifest.scaling
    if manifest.input_names and scaling != scaling.none(len(scaling.mean)):
        columns = manifest.input_names, np.median(values, axis=0), scaling.mean, scaling.deviation
        for name, typical, mean, deviation in zip(*columns, strict=True):
            if "=" not in name and abs(typical - mean) > SUSPECT_DEVIATIONS * deviation:
                return f"{name!r} is typically {typical:g} here, but was {mean:g} ± {deviation:g}."
    return None
