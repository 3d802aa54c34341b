"""Stores a set of named arrays as examples. Every format that holds arrays ends here."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.reading.axes import Axes, find_axes
from bnode.data.reading.context import Reading
from bnode.data.reading.keys import Array, Named, find_pairs
from bnode.data.reading.labels import check_finite, store_labels
from bnode.data.scaling import summarise
from bnode.data.uploads.description import INPUTS_FILE, Arrays
from bnode.data.uploads.raw import writing_npy
from bnode.spec.dataset import BYTES_PER_VALUE, InputType

ARRAY_OPTIONS = (
    *("inputs", "labels", "validation_inputs", "validation_labels", "test_inputs", "test_labels"),
    *("axes", "shape"),
)
# Splits of images whose brightest values are this far apart were not scaled alike.
SUSPECT_RATIO = 50


def store_arrays(
    arrays: Mapping[str, Array], reading: Reading, *, column_major: bool = False
) -> Arrays:
    pairs = find_pairs(arrays, reading)
    axes = find_axes(list(pairs.values()), reading, column_major=column_major)
    labels = store_labels([pair.labels for pair in pairs.values()], axes.of_labels, reading)
    return Arrays(
        splits={split: pair.inputs.array.shape[axes.of_inputs] for split, pair in pairs.items()},
        input_shape=axes.input_shape,
        input_dtype=_store_inputs([pair.inputs for pair in pairs.values()], axes, reading),
        labels=labels,
    )


def _store_inputs(parts: Sequence[Named], axes: Axes, reading: Reading) -> InputType:
    """Values are kept as they are. A job learns their scaling."""
    for part in parts:
        if part.array.dtype.kind not in "biuf":
            raise DataError(f"{part} holds {part.array.dtype}: save the inputs as real numbers.")
    are_images, dtype = len(axes.input_shape) == 3, _narrowest_type(parts, axes)
    shape = (sum(part.array.shape[axes.of_inputs] for part in parts), *axes.input_shape)
    reading.check_room(math.prod(shape) * BYTES_PER_VALUE[dtype], str(parts[0]))
    peaks = dict.fromkeys((part.key for part in parts), 0.0)
    with writing_npy(reading.folder / INPUTS_FILE, shape, dtype) as writer:
        for part in parts:
            for start, block in part.blocks(axes.of_inputs):
                check_finite(block, part.key, start)
                peaks[part.key] = max(peaks[part.key], float(block.max()))
                writer.append(axes.channels_first(block))
    if are_images and max(peaks.values()) > SUSPECT_RATIO * min(peaks.values()) > 0:
        reach = ", ".join(f"{key!r} reaches {peak:g}" for key, peak in peaks.items())
        reading.guess(f"The splits seem to be on different scales, and are left so: {reach}.")
    return dtype


def _narrowest_type(parts: Sequence[Named], axes: Axes) -> InputType:
    """The smallest type that keeps the values apart."""
    are_images = len(axes.input_shape) == 3
    if all(
        part.array.dtype == np.uint8 or (are_images and _fits_bytes(part, axes.of_inputs))
        for part in parts
    ):
        return "uint8"
    if all(np.can_cast(part.array.dtype, np.float32) for part in parts):
        return "float32"
    start, block = next(parts[0].blocks(axes.of_inputs))
    check_finite(block, parts[0].key, start)
    return summarise(axes.channels_first(block))[0].float_type


def _fits_bytes(part: Named, axis: int) -> bool:
    with np.errstate(invalid="ignore"):
        return all((block.astype(np.uint8) == block).all() for _, block in part.blocks(axis))
