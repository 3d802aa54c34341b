"""New inputs, checked against the training data and laid out like it."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from bnode.data.arrays import DataError, Inputs
from bnode.data.backgrounds import Background, has_background
from bnode.data.files import quoted
from bnode.data.gaps import fill_gaps, has_gaps
from bnode.data.prediction_inputs import column_of, usual_columns
from bnode.posterior.storage.manifest import Manifest
from bnode.spec.dataset import Shape

# Images this many times brighter or darker than the training data are probably on another scale.
SUSPECT_RATIO = 100
# So is a table's column whose typical value is this many deviations from the training mean.
SUSPECT_DEVIATIONS = 6

Batch = TypeVar("Batch", NDArray[Any], Tensor)
Columns = Mapping[str, Sequence[Any] | NDArray[Any]]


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
    if has_gaps(manifest.input_names):
        fill_gaps(values := values.copy(), manifest.input_names or (), manifest.scaling.mean)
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
    if tuple(found[1:]) != shape or found[0] == 0:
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


def as_columns(inputs: Any, features: Sequence[str]) -> Columns | None:
    """From a data frame, a mapping, one record or a list of them. None if nothing has a name."""
    if isinstance(inputs, list) and inputs and all(isinstance(row, Mapping) for row in inputs):
        keys = {plain_name(key): key for key in inputs[0]}
        wanted = filter(None, {column_of(feature, keys) for feature in features})
        return {name: [row.get(keys[name]) for row in inputs] for name in wanted}
    if not hasattr(inputs, "items"):
        return None
    return {plain_name(key): _cells(cells) for key, cells in inputs.items()}


def encode_columns(table: Columns, features: Sequence[str], dtype: DTypeLike) -> NDArray[Any]:
    """The feature `colour=red` is 1 where the column colour says red."""
    places: dict[str, dict[str, int]] = {}
    for place, feature in enumerate(features):
        if (column := column_of(feature, table)) is None:
            lacking, needed = usual_columns([feature])[0], ", ".join(usual_columns(features))
            raise DataError(f"inputs lack the column {lacking!r}. Give: {needed:.1000}.")
        places.setdefault(column, {})[feature] = place
    lengths = {len(table[column]): column for column in places}
    if len(lengths) > 1:
        found = quoted(f"{column}: {length}" for length, column in lengths.items())
        raise DataError(f"The columns differ in length ({found}): give each a cell in every row.")
    values = np.zeros((*lengths, len(features)), dtype)
    for column, known in places.items():
        if column in known:
            values[:, known[column]] = _numbers(column, table[column], dtype)
        else:
            values[np.arange(len(values)), _places_of_texts(column, table[column], known)] = 1
    return values


def _cells(cells: Any) -> Sequence[Any] | NDArray[Any]:
    if hasattr(cells, "notna") and cells.hasnans:  # pandas has several kinds of missing value.
        return list(cells.astype(object).where(cells.notna(), None))
    # Lists stay lists: as an array, every text would take the room of the longest.
    return cells if isinstance(cells, list | tuple) else np.atleast_1d(cells)


def plain_name(key: object) -> str:
    """A column's name, with its spaces and accents written as an upload's are."""
    return " ".join(_text(key).split())


def _text(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell)).strip()


def _places_of_texts(column: str, cells: Any, known: Mapping[str, int]) -> list[int]:
    places = {feature.removeprefix(f"{column}="): place for feature, place in known.items()}
    texts = [_text(cell) if cell is not None and cell == cell else "" for cell in cells]
    for example, text in enumerate(texts):
        if text not in places:
            raise DataError(
                f"Example {example} has the {column} {text!r:.100}, but the training data had "
                f"only {quoted(places, 20)}. If pandas changed the text, read the file with "
                f"dtype={{{column!r}: str}} and keep_default_na=False."
            )
    return [places[text] for text in texts]


def _numbers(column: str, cells: Any, dtype: DTypeLike) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(cells, dtype).reshape(len(cells))
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"The column {column!r} must hold numbers ({error!s:.200}). Pass the file itself, or "
            "convert it as the upload did: 39% is 0.39, 1,5 is 1.5, and true and false are 1 and 0."
        ) from None
