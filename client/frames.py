"""Data in memory, as the file that stands for it in an upload."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bnode.client.errors import ClientError

NAME_DIGITS = 12


def is_pair(data: Any) -> bool:
    """Whether it is (inputs, labels), and not two paths."""
    is_two = isinstance(data, tuple) and len(data) == 2
    return is_two and not isinstance(data[0], str | os.PathLike)


def as_array(values: Any) -> NDArray[Any]:
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    return array.astype(str) if array.dtype == object and isinstance(array.flat[0], str) else array


def as_frame(data: Any) -> pd.DataFrame | None:
    """A frame of any library, a frame and its target, or columns by name. None for all else.

    An index that has a name becomes a column, as does one of dates.
    """
    if is_pair(data):
        return None if isinstance(data[0], Mapping) else _with_target(as_frame(data[0]), data[1])
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    elif isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    elif isinstance(data, Mapping) and all(np.ndim(cells) == 1 for cells in data.values()):
        data = pd.DataFrame({name: as_array(cells) for name, cells in data.items()})
    if not isinstance(data, pd.DataFrame):
        return None
    if isinstance(data.index, pd.DatetimeIndex) and data.index.name is None:
        data = data.rename_axis("time")
    named = [name for name in data.index.names if name is not None and name not in data.columns]
    frame: pd.DataFrame = (data.reset_index(named) if named else data).reset_index(drop=True)
    labels = (" ".join(map(str, it)) if isinstance(it, tuple) else str(it) for it in frame.columns)
    return frame.set_axis(list(labels), axis="columns")


def _with_target(features: pd.DataFrame | None, labels: Any) -> pd.DataFrame | None:
    """Rows are paired by their places, as scikit-learn pairs them."""
    if features is None:
        return None
    values = labels.reset_index(drop=True) if hasattr(labels, "iloc") else as_array(labels)
    target = pd.DataFrame(values)
    if target.shape != (len(features), 1):
        raise ClientError(
            f"The frame has {len(features):,} rows, and the target is shaped {list(target.shape)}: "
            "give one value for each row. For several targets, give arrays."
        )
    name = target.columns[0] if isinstance(target.columns[0], str) else "target"
    if name in features.columns:
        raise ClientError(f"The target {name!r} is among the features: drop it from the frame.")
    return features.assign(**{name: target.iloc[:, 0]})


@contextmanager
def saved(data: Any) -> Iterator[Path]:
    """A temporary file of the data, named by its content, so that the same data is one data set."""
    with TemporaryDirectory(prefix="bnode-") as folder:
        if (frame := as_frame(data)) is not None:
            _write_table(frame, path := Path(folder, "frame.parquet"))
        else:
            np.savez(path := Path(folder, "arrays.npz"), **_named_arrays(data))  # type: ignore[arg-type]
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:NAME_DIGITS]
        yield path.rename(path.with_stem(f"{path.stem}-{digest}"))


def _write_table(frame: pd.DataFrame, path: Path) -> None:
    if repeated := frame.columns[frame.columns.duplicated()].tolist():
        raise ClientError(f"The frame has several columns named {repeated[0]!r}: rename them.")
    frame.apply(_as_parquet_holds_it).to_parquet(path, index=False)


def _as_parquet_holds_it(column: Any) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):  # Parquet keeps only categories of text.
        return column.cat.rename_categories(str)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    return column.astype("string") if column.dtype == object else column


def _named_arrays(data: Any) -> dict[str, NDArray[Any]]:
    named = dict(zip("xy", data, strict=True)) if is_pair(data) else data
    if not isinstance(named, Mapping):
        kind = "list" if isinstance(data, Sequence) else type(data).__name__
        raise TypeError(
            f"Give a data frame, a pair (x, y), arrays by name or a path, and not a single {kind}."
        )
    arrays = {str(name): as_array(values) for name, values in named.items()}
    if ragged := [name for name, array in arrays.items() if array.dtype == object]:
        raise ClientError(f"{ragged[0]} is not an array of numbers or texts: give a data frame.")
    return arrays
