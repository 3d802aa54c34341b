"""Files and data sets as inputs to predict from. Not for the API process."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError, Indices, Loaded, chunks, consecutive_splits
from bnode.data.catalog import BUILT_IN, Catalog
from bnode.data.files import Entry, Reading
from bnode.data.prediction_inputs import ExpectedInputs, Precedent, column_of
from bnode.data.splits import split_indices
from bnode.data.uploads.description import CELLS_FILE, Description, Table
from bnode.posterior.predict.network.inputs import (
    Prepared,
    doubts_about_background,
    doubts_about_scale,
    prepare_inputs,
)
from bnode.posterior.storage.manifest import Manifest
from bnode.spec.dataset import Data
from bnode.spec.network.job import JobSpec

WHITE = 255
"""The value of a white pixel, as image files are read."""

CheckCount = Callable[[int], None]


def prepare_files(
    files: Sequence[Entry],
    reading: Reading,
    manifest: Manifest,
    check_count: CheckCount = lambda _: None,
) -> Prepared:
    # Not at the top: the parsers are slow to import, and set Pillow's limits.
    from bnode.data.convert import read_files

    described = manifest.input_shape, manifest.input_names
    precedent = manifest.precedent or Precedent()
    wanted = ExpectedInputs(*described, precedent, check_count, manifest.input_type)
    inputs, names = read_files(files, reading, wanted)
    low, high = manifest.input_range
    if names and isinstance(inputs, np.ndarray) and low >= 0 and 0.5 < high <= 1:  # Image files.
        inputs /= WHITE
        reading.guess(f"Pixels are divided by {WHITE}, as the training images run from 0 to 1.")
    return replace(prepare_inputs(inputs, manifest, names=names), guesses=reading.guesses)


def prepare_dataset(
    catalog: Catalog,
    name: str,
    split: str | None,
    spec: JobSpec,
    manifest: Manifest,
    check_count: CheckCount,
) -> Prepared:
    """The job's own data set is split as the job split it. Another has the splits it came with."""
    folder = None if name in BUILT_IN else catalog.uploads.find(name)
    if name not in BUILT_IN and folder is None:
        raise DataError(catalog.explain_unknown(name))
    loaded: Loaded | None = None
    splits = None
    if name == spec.data.dataset or (folder and folder == catalog.uploads.find(spec.data.dataset)):
        kind = spec.likelihood.target_kind
        loaded = catalog.load(spec.data, kind)
        splits = split_indices(spec.data, catalog.describe(spec.data, kind), loaded)

    if folder and isinstance(table := Description.read(folder).contents, Table):
        if manifest.input_names is None:
            raise DataError(f"{name} is a table, and the model was not trained on one.")
        rows = _choose_split(name, split, splits or consecutive_splits(table.splits), check_count)
        prepared = prepare_inputs(_columns(folder, table, rows, manifest.input_names), manifest)
    else:
        loaded = loaded or catalog.load(Data(dataset=name))
        if (shape := loaded.examples.inputs.shape[1:]) != manifest.input_shape:
            raise DataError(
                f"The examples of {name} are shaped {list(shape)}, and the model takes "
                f"{list(manifest.input_shape)}: choose another data set, or send image files."
            )
        rows = _choose_split(name, split, splits or loaded.splits, check_count)
        inputs = loaded.examples.take(rows).inputs
        doubts = doubts_about_scale(next(chunks(inputs)), manifest)
        prepared = Prepared(inputs, doubts or doubts_about_background(inputs, manifest))
    return replace(prepared, names=[f"{name}[{row}]" for row in rows])


def _choose_split(
    name: str, split: str | None, splits: dict[str, Indices], check_count: CheckCount
) -> Indices:
    chosen = split or ("test" if len(splits) > 1 else "train")
    if chosen not in splits:
        raise DataError(f"{name} has no split {chosen!r:.60}: choose from {', '.join(splits)}.")
    check_count(len(splits[chosen]))
    return splits[chosen]


def _columns(
    folder: Path, table: Table, rows: Indices, features: Sequence[str]
) -> dict[str, NDArray[Any]]:
    """By name and with their texts, since each upload numbers its texts in its own way."""
    cells = np.load(folder / CELLS_FILE, mmap_mode="r", allow_pickle=False)
    places = {column.name: place for place, column in enumerate(table.columns)}
    columns = {}
    for name in filter(None, {column_of(feature, places) for feature in features}):
        column, values = table.columns[places[name]], cells[rows, places[name]]
        if column.problem:
            raise DataError(column.problem)
        if column.type == "date" or (column.type == "text" and column.values is None):
            raise DataError(f"Column {name!r} holds dates or ids, unlike in the training data.")
        if column.values:
            texts = np.array([*column.values, ""], object)
            values = texts[np.nan_to_num(values, nan=-1).astype(int)]
        columns[name] = values
    return columns
