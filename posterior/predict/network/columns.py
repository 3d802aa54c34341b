"""A table's rows, given by column name, as the features that the network was trained on."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bnode.data.arrays import DataError
from bnode.data.files import quoted
from bnode.data.prediction_inputs import column_of, usual_columns

Columns = Mapping[str, Sequence[Any] | NDArray[Any]]


def as_columns(inputs: Any, features: Sequence[str]) -> Columns | None:
    """From a data frame, a mapping, one record or a list of them. None if nothing has a name."""
    if isinstance(inputs, list) and inputs and all(isinstance(row, Mapping) for row in inputs):
        keys = {_name(key): key for key in inputs[0]}
        wanted = filter(None, {column_of(feature, keys) for feature in features})
        return {name: [row.get(keys[name]) for row in inputs] for name in wanted}
    if not hasattr(inputs, "items"):
        return None
    return {_name(key): _cells(cells) for key, cells in inputs.items()}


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
    # Lists stay lists: as an array, every text would take the room of the longest.
    return cells if isinstance(cells, list | tuple) else np.atleast_1d(cells)


def _name(key: object) -> str:
    return " ".join(_text(key).split())


def _text(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell)).strip()


def _places_of_texts(column: str, cells: Any, known: Mapping[str, int]) -> list[int]:
    places = {feature.removeprefix(f"{column}="): place for feature, place in known.items()}
    texts = list(map(_text, cells))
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
