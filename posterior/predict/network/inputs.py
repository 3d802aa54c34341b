"""New inputs, checked against the training data and laid out like it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bnode.data.arrays import DataError, Inputs
from bnode.data.backgrounds import Background, has_background
from bnode.data.files import quoted
from bnode.posterior.predict.network.columns import as_columns, encode_columns
from bnode.posterior.storage.manifest import Manifest
from bnode.spec.dataset import Shape

# Images this many times brighter or darker than the training data are probably on another scale.
SUSPECT_RATIO = 100
# So is a table's column whose typical value is this many deviations from the training mean.
SUSPECT_DEVIATIONS = 6

Batch = TypeVar("Batch", NDArray[Any], Tensor)


@dataclass(frozen=True)
class Prepared:
    inputs: Inputs
    """Shaped and valued as the training data was stored."""
    doubts: Sequence[str] = ()
    guesses: Sequence[str] = ()
    names: list[str] | None = None


def prepare_inputs(
    inputs: Any,
    manifest: Manifest,
    check_count: Callable[[int], None] = lambda _: None,
    names: list[str] | None = None,
) -> Prepared:
    """`check_count` may refuse the number of examples, before text is spread into features."""
    dtype = manifest.input_type
    if manifest.input_names and (columns := as_columns(inputs, manifest.input_names)) is not None:
        check_count(max(map(len, columns.values()), default=0))
        inputs = encode_columns(columns, manifest.input_names, dtype)
    try:
        with np.errstate(over="ignore"):
            values = channels_first(np.asarray(inputs, dtype), manifest.input_shape)
    except (TypeError, ValueError, OverflowError) as error:
        table = ", or a table's columns by name" if manifest.input_names else ""
        raise DataError(f"inputs must be an array of numbers{table} ({error!s:.200}).") from None
    check_shape(values.shape, manifest.input_shape)
    check_count(len(values))
    if not (fine := np.isfinite(values).reshape(len(values), -1)).all():
        example, place = divmod(int(fine.argmin()), fine.shape[1])
        where = f" in {manifest.input_names[place]!r}" if manifest.input_names else ""
        raise DataError(
            f"Example {example} holds NaN or infinity{where}: fill it in or leave it out."
        )
    doubts = doubts_about_scale(values, manifest) or doubts_about_background(
        values, manifest, names
    )
    return Prepared(np.ascontiguousarray(values), doubts, names=names)


def channels_first(values: Batch, shape: Shape) -> Batch:
    if not values.ndim or values.shape[1:] == shape:
        return values
    if shape[0] == 1 and values.shape[1:] == shape[1:]:
        return values[:, None]
    if values.shape[1:] == (*shape[1:], shape[0]):
        for axis in range(len(shape), 1, -1):  # All that arrays and tensors have in common.
            values = values.swapaxes(axis, axis - 1)
    return values


def check_shape(found: Sequence[int], shape: Shape) -> None:
    if tuple(found[1:]) != shape or not found[0]:
        alone = math.prod(found) == math.prod(shape) and len(found) <= len(shape)
        fix = "Put a single example in a list" if alone else "Reshape or resize them"
        raise DataError(
            f"inputs must have shape [examples, {', '.join(map(str, shape))}] with at least one "
            f"example, not {list(found)}. {fix}."
        )


def doubts_about_background(
    images: Inputs, manifest: Manifest, names: Sequence[str] | None = None
) -> list[str]:
    """A model is often sure of a wrong label for an inverted image, so its entropy is no guide."""
    if (usual := manifest.background) is None:
        return []
    other: Background = "light" if usual == "dark" else "dark"
    if not (rows := np.flatnonzero(has_background(images, other))).size:
        return []
    subject = (
        quoted(names[row] for row in rows.tolist()) if names else f"example {quoted(rows.tolist())}"
    )
    return [
        f"An image looks inverted ({subject}): it is {usual} on {other}, and the training images "
        f"are {other} on {usual}. Its prediction is probably wrong, however sure it seems. Invert "
        "the image, and predict again."
    ]


def doubts_about_scale(values: NDArray[Any], manifest: Manifest) -> list[str]:
    fix = "Pass inputs as they were uploaded: the posterior applies its own scaling."
    largest, (low, high) = float(values.max()), manifest.input_range
    if 0 < largest <= 1 < high / SUSPECT_RATIO or 0 < high <= 1 < largest / SUSPECT_RATIO:
        found = f"The largest input is {largest:g}"
        return [f"{found}, but the training data ran from {low:g} to {high:g}. {fix}"]
    scaling = manifest.scaling
    if manifest.input_names and scaling != scaling.none(len(scaling.mean)):
        columns = manifest.input_names, np.median(values, axis=0), scaling.mean, scaling.deviation
        for name, typical, mean, deviation in zip(*columns, strict=True):
            if "=" not in name and abs(typical - mean) > SUSPECT_DEVIATIONS * deviation:
                found = f"{name!r} is typically {typical:g} here"
                return [f"{found}, but was {mean:g} ± {deviation:g}. {fix}"]
    return []
