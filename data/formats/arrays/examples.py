"""Named arrays as examples: stored with their labels, or read as a trained model's inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError, summarise
from bnode.data.files import Reading, quoted
from bnode.data.formats.arrays.axes import Axes, arrange_axes, example_ends, find_axes
from bnode.data.formats.arrays.keys import Array, Named, find_pairs, inventory
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled
from bnode.data.uploads.description import INPUTS_FILE, LABELS_FILE, Arrays, Column
from bnode.data.uploads.limits import CLASSES
from bnode.data.uploads.options import ColumnType
from bnode.data.uploads.raw import writing_npy
from bnode.spec.dataset import BYTES_PER_VALUE, InputType

# Splits of images whose brightest values are this far apart were not scaled alike.
SUSPECT_RATIO = 50
TYPES: dict[str, ColumnType] = {
    "b": "boolean",
    **dict.fromkeys("iuf", "number"),
    **dict.fromkeys("SUO", "text"),
}


def store_arrays(arrays: Mapping[str, Array], reading: Reading, column_major: bool) -> Arrays:
    """Writes the inputs and labels of every split into the reading's folder, and describes them."""
    pairs = find_pairs(arrays, reading)
    axes = find_axes(list(pairs.values()), reading, column_major=column_major)
    labels = _store_labels([pair.labels for pair in pairs.values()], axes.of_labels, reading)
    return Arrays(
        splits={split: pair.inputs.array.shape[axes.of_inputs] for split, pair in pairs.items()},
        input_shape=axes.input_shape,
        input_dtype=_store_inputs([pair.inputs for pair in pairs.values()], axes, reading),
        labels=labels,
    )


def _store_inputs(parts: Sequence[Named], axes: Axes, reading: Reading) -> InputType:
    """Writes the inputs unscaled, since a job learns their scaling, and returns their type."""
    for part in parts:
        if part.array.dtype.kind not in "biuf":
            raise DataError(f"{part} holds {part.array.dtype}: save the inputs as real numbers.")
    are_images, dtype = len(axes.input_shape) == 3, _narrowest_type(parts, axes)
    shape = (sum(part.array.shape[axes.of_inputs] for part in parts), *axes.input_shape)
    reading.check_room(math.prod(shape) * BYTES_PER_VALUE[dtype], str(parts[0]))
    peaks = dict.fromkeys((part.key for part in parts), 0.0)
    with writing_npy(reading.folder / INPUTS_FILE, shape, dtype) as append:
        for part in parts:
            for start, block in part.blocks(axes.of_inputs):
                _check_finite(block, part.key, start)
                peaks[part.key] = max(peaks[part.key], float(block.max()))
                append(axes.channels_first(block))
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
    _check_finite(block, parts[0].key, start)
    return summarise(axes.channels_first(block))[0].float_type


def _fits_bytes(part: Named, axis: int) -> bool:
    with np.errstate(invalid="ignore"):
        return all((block.astype(np.uint8) == block).all() for _, block in part.blocks(axis))


def _store_labels(parts: Sequence[Named], axis: int, reading: Reading) -> Column:
    """Writes the labels. `parts` has an array for each split, and `axis` counts their examples."""
    first, (kind, width) = parts[0], _form(parts[0], axis)
    for part in parts:
        if _form(part, axis) != (kind, width):
            raise DataError(f"The labels in {part} and {first} differ in kind: save them alike.")
    total, path = sum(part.array.shape[axis] for part in parts), reading.folder / LABELS_FILE
    if kind == "text":
        return _store_text(parts, axis, total, reading)
    one_hot = width > 1 and _is_one_hot(parts, axis, reading)
    with writing_npy(path, (total, 1 if one_hot else width), np.float64) as append:
        for part, start, block in _rows(parts, axis):
            _check_finite(block, part.key, start)
            append(block.argmax(axis=1) if one_hot else block)
    return Column(name=first.key, type="number" if width > 1 else kind)


def _check_finite(block: NDArray[Any], key: str, start: int) -> None:
    """Refuses NaN, and any value beyond the range of float32, in which networks compute."""
    if block.dtype.kind == "f" and not (fine := np.abs(block) <= np.finfo(np.float32).max).all():
        example, *place = map(int, np.unravel_index(fine.argmin(), block.shape))
        within = f", at {place}" if block[0].size > 1 else ""
        raise DataError(
            f"{key!r} holds {str(block[example, *place]).replace('nan', 'NaN')} in example "
            f"{start + example} (counting from 0){within}: fix or remove that example."
        )


def _form(part: Named, axis: int) -> tuple[ColumnType, int]:
    shape, dtype = part.array.shape, part.array.dtype
    width = math.prod(shape) // shape[axis]
    if dtype.kind not in TYPES or (TYPES[dtype.kind] == "text" and width > 1):
        raise DataError(f"{part} holds {dtype}: a label is numbers, a boolean or one string.")
    if sum(size > 1 for size in shape) > 2:
        raise DataError(f"{part} has too many axes for labels: give each example one, or a row.")
    return TYPES[dtype.kind], width


def _rows(parts: Sequence[Named], axis: int) -> Iterator[tuple[Named, int, NDArray[Any]]]:
    for part in parts:
        for start, block in part.blocks(axis):
            yield part, start, block.reshape(len(block), -1)


def _is_one_hot(parts: Sequence[Named], axis: int, reading: Reading) -> bool:
    exception = None
    for part, start, block in _rows(parts, axis):
        if not ((block == 0) | (block == 1)).all():
            return False
        if exception is None and (odd := block.sum(axis=1) != 1).any():
            exception = f"example {start + odd.argmax()} of {part.key!r}"
    if exception:
        raise DataError(
            f"The labels look one-hot, but {exception} (counting from 0) does not have exactly "
            "one 1: give each example one class."
        )
    reading.guess(f"The labels in {parts[0]} are taken for one-hot, with classes counted from 0.")
    return True


def _store_text(parts: Sequence[Named], axis: int, total: int, reading: Reading) -> Column:
    codes: dict[str, int] = {}
    with writing_npy(reading.folder / LABELS_FILE, (total, 1), np.float64) as append:
        for part, start, block in _rows(parts, axis):
            names = [_text(label, part, start + i) for i, label in enumerate(block[:, 0].tolist())]
            append(np.array([codes.setdefault(name, len(codes)) for name in names]))
            CLASSES.check(len(codes), str(part))
    return Column(name=parts[0].key, type="text", values=tuple(codes))


def _text(label: object, part: Named, index: int) -> str:
    try:
        text = label.decode() if isinstance(label, bytes) else label
        if isinstance(text, str) and text.strip().encode():
            return text.strip()  # Arrays of fixed width pad their strings.
    except UnicodeError:
        pass
    raise DataError(
        f"The label of example {index} (counting from 0) in {part.key!r} is {label!r:.60}: "
        "save it as a number, or as a name in UTF-8."
    )


def read_examples(
    arrays: Mapping[str, Array], reading: Reading, wanted: ExpectedInputs, column_major: bool
) -> Unlabelled:
    """The examples in the one array that can be given the model's input shape."""
    fits = {
        named: fit
        for named in _candidates(arrays, reading.options.inputs)
        if (fit := next(_fitting_axes(named, reading, wanted, column_major), None))
    }
    if not fits:
        raise DataError(
            f"The model takes numbers shaped [examples, {str(list(wanted.input_shape))[1:]}, and "
            f"there are: {inventory(arrays)}. Reshape them, or set the option `axes` or `shape`."
        )
    if len(fits) > 1:
        raise DataError(
            f"Each of {quoted(named.key for named in fits)} could be the inputs: send one, or name "
            "it with the option `inputs`."
        )
    ((named, (axes, guesses)),) = fits.items()
    if len(arrays) > 1:
        reading.guess(f"The inputs are taken from {named}. The option `inputs` changes that.")
    reading.guesses.extend(guesses)
    wanted.check_count(count := named.array.shape[axes.of_inputs])
    values = np.empty((count, *wanted.input_shape), wanted.float_type)
    for start, block in named.blocks(axes.of_inputs):
        _check_finite(block, named.key, start)
        values[start : start + len(block)] = axes.channels_first(block)
    return Unlabelled(values)


def _candidates(arrays: Mapping[str, Array], given: str | None) -> list[Named]:
    keys = [key for key in arrays if not given or f"/{key}".endswith(f"/{given.lstrip('/')}")]
    if given and not keys:
        raise DataError(
            f"The option `inputs` names {given!r:.60}, which is not there: choose from "
            f"{inventory(arrays)}."
        )
    return [
        Named(key, array)
        for key in keys
        if (array := arrays[key]).dtype.kind in "biuf" and array.shape and 0 not in array.shape
    ]


def _fitting_axes(
    named: Named, reading: Reading, wanted: ExpectedInputs, column_major: bool
) -> Iterator[tuple[Axes, list[str]]]:
    """The layouts that give the model's shape, the likeliest first, with the guesses of each."""
    given = reading.options
    for options in [given] if given.axes or given.shape else [wanted.precedent.options, given]:
        for end in example_ends(named.array.shape, options.axes, column_major=column_major):
            trial = replace(reading, options=options, guesses=[])
            with suppress(DataError):
                axes = arrange_axes(named, end, end, trial, column_major=column_major)
                if axes.input_shape == wanted.input_shape:
                    yield axes, trial.guesses
