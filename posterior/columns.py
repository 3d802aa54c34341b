"""A table's rows, given by column name, as the features that the network was trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_columns(inputs: Any) -> dict[str, NDArray[Any]] | None:
    """From a data frame, a mapping, one record or a list of them. None if nothing has a name."""
    if isinstance(inputs, list) and inputs and all(isinstance(row, Mapping) for row in inputs):
        inputs = {key: [row.get(key) for row in inputs] for key in inputs[0]}
    if not hasattr(inputs, "items"):
        return None
    return {str(key).strip(): np.atleast_1d(cells) for key, cells in inputs.items()}


def encode_columns(table: Mapping[str, NDArray[Any]], names: Sequence[str]) -> NDArray[Any]:
    """The feature `colour=red` is 1 where the column colour says red."""
    features: list[NDArray[Any]] = []
    texts: dict[str, list[str]] = {}
    for name in names:
        if name in table:
            features.append(_numbers(name, table[name]))
            continue
        column = max((key for key in table if name.startswith(f"{key}=")), key=len, default=None)
        if column is None:
            needed = ", ".join(dict.fromkeys(each.partition("=")[0] for each in names))
            raise ValueError(f"inputs lack the column {name.partition('=')[0]!r}. Give: {needed}.")
        texts.setdefault(column, []).append(name.removeprefix(f"{column}="))
        features.append(_texts(table[column]) == texts[column][-1])
    for column, known in texts.items():
        if (unknown := ~np.isin(cells := _texts(table[column]), known)).any():
            raise ValueError(
                f"Example {unknown.argmax()} has the {column} {str(cells[unknown][0])!r}, but the "
                f"training data had only {str(known)[1:-1]:.300}. If pandas changed the text, read "
                f"the file with dtype={{{column!r}: str}} and keep_default_na=False."
            )
    return np.stack(features, axis=-1)


def _texts(cells: NDArray[Any]) -> NDArray[np.str_]:
    return np.char.strip(cells.astype(str))


def _numbers(name: str, cells: NDArray[Any]) -> NDArray[np.float32]:
    try:
        return cells.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The column {name!r} must hold numbers ({error}). Convert it as the upload did: "
            "39% is 0.39, 1,5 is 1.5, and yes and no are 1 and 0."
        ) from None
