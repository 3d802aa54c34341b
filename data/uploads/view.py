"""An upload as one job sees it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import (
    CHUNK_BYTES,
    DataError,
    Examples,
    Indices,
    Loaded,
    consecutive_splits,
    summarise,
)
from bnode.data.uploads.description import (
    CELLS_FILE,
    INPUTS_FILE,
    LABELS_FILE,
    Arrays,
    Description,
    Table,
)
from bnode.data.uploads.grouping import find_group, split_by_group
from bnode.data.uploads.raw import RawArray
from bnode.data.uploads.roles import CLASS_NAMES, assign_roles
from bnode.data.uploads.targets import StoredLabels, interpret_labels
from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.section import FieldError


class ArraysView:
    """Uploaded arrays or images. `info` describes them, and `load` maps them."""

    def __init__(self, folder: Path, arrays: Arrays, sha256: str, kind: TargetKind) -> None:
        self._inputs = stored_array(folder / INPUTS_FILE)
        of_classes = len(arrays.input_shape) == 3 or "label" in arrays.labels.name.lower()
        labels = StoredLabels(
            stored_array(folder / LABELS_FILE), slice(None), arrays.labels, of_classes
        )
        self.labels = interpret_labels(labels, kind)
        self.info = DatasetInfo(
            input_shape=arrays.input_shape,
            input_dtype=arrays.input_dtype,
            classes=self.labels.classes,
            target_size=labels.size,
            splits=arrays.splits,
            sha256=sha256,
            notes=self.labels.notes,
        )

    def load(self) -> Loaded:
        inputs = np.load(self._inputs.path, mmap_mode="r", allow_pickle=False)
        return Loaded(Examples(inputs, self.labels.load()), consecutive_splits(self.info.splits))


class TableView:
    """An uploaded table, with the target, features and groups that a job chose."""

    def __init__(
        self, folder: Path, table: Table, sha256: str, data: Data, kind: TargetKind
    ) -> None:
        self._cells, self._roles = stored_array(folder / CELLS_FILE), assign_roles(table, data)
        if data.group is True:
            found = find_group(table, next(self._cells.blocks()), self._roles.target, data)
            data = data.model_copy(update={"group": found.name if found else False})
            self._roles = assign_roles(table, data)
        self._data, column = data, self._roles.target
        position, of_classes = table.columns.index(column), column.name.lower() in CLASS_NAMES
        labels = StoredLabels(self._cells, slice(position, position + 1), column, of_classes)
        self.labels = interpret_labels(labels, kind)
        self._splits = self._own_splits()
        sizes = {name: len(rows) for name, rows in self._splits.items()}
        # The first block stands for all, which keeps describing a large table quick.
        first = np.ma.masked_invalid(next(self._feature_blocks()))
        scaling, _ = summarise(first.filled(first.mean(axis=0).filled(0)))
        self.info = DatasetInfo(
            input_shape=(len(self._roles.input_names),),
            input_dtype=scaling.float_type,
            classes=self.labels.classes,
            splits=sizes or table.splits,
            target=column.name,
            group=self._roles.group.name if self._roles.group else None,
            input_names=self._roles.input_names,
            sha256=sha256,
            notes=self._roles.notes + self.labels.notes,
        )

    def load(self) -> Loaded:
        examples = Examples(self._map_features(), self.labels.load())
        return Loaded(examples, self._splits or consecutive_splits(self.info.splits))

    def _own_splits(self) -> dict[str, Indices]:
        """The rows of each split, or nothing if they are simply those of the table's splits."""
        table, group, target = self._roles.table, self._roles.group, self._roles.target
        if group is None and not target.missing:
            return {}
        labelled = ~np.isnan(np.concatenate(list(self.labels.stored.blocks()))[:, 0])
        kept = {
            name: rows[labelled[rows]] for name, rows in consecutive_splits(table.splits).items()
        }
        if "train" not in (splits := {name: rows for name, rows in kept.items() if len(rows)}):
            message = f"No row of the training split has a {target.name!r}: name another column."
            raise FieldError("data.target", message)
        if group is None:
            return splits
        position = table.columns.index(group)
        groups = np.concatenate([block[:, position].copy() for block in self._cells.blocks()])
        classes = self.labels.load() if self.labels.classes else None
        return split_by_group(groups, classes, splits, self._data)

    def _map_features(self) -> np.memmap[Any, Any]:
        """The features, in a nameless file beside the uploads, since /tmp may be in memory.

        Missing numbers are NaN, until the job knows its training split and fills them in.
        """
        shape, dtype = (self._cells.shape[0], *self.info.input_shape), self.info.input_dtype
        with tempfile.TemporaryFile(dir=self._cells.path.parents[1]) as file:
            for features in self._feature_blocks():
                file.write(features.astype(dtype).tobytes())
            file.flush()
            return np.memmap(file, dtype, "r+", shape=shape)

    def _feature_blocks(self) -> Iterator[NDArray[np.float64]]:
        total, columns = self._cells.shape
        rows = max(1, CHUNK_BYTES // (8 * max(len(self._roles.input_names), columns)))
        for start in range(0, total, rows):
            yield self._roles.encode(self._cells.read(0, start, min(start + rows, total)))


def open_view(
    folder: Path, description: Description, data: Data, kind: TargetKind
) -> ArraysView | TableView:
    contents, sha256 = description.contents, description.submission.sha256
    if isinstance(contents, Table):
        return TableView(folder, contents, sha256, data, kind)
    refuse_roles(data)
    return ArraysView(folder, contents, sha256, kind)


def refuse_roles(data: Data) -> None:
    """Raises a FieldError if a job names columns of a data set that is not a table."""
    roles = {"target": data.target, "features": data.features, "group": data.group}
    for key, columns in roles.items():
        if isinstance(columns, str | list):
            message = f"Only a table has columns, and {data.dataset} is none: remove this."
            raise FieldError(f"data.{key}", message)


def stored_array(path: Path) -> RawArray:
    """One of an upload's arrays. Raises a DataError if its file is damaged."""
    try:
        array = RawArray.from_npy(path)
        array.check_length(path.name)
    except (OSError, ValueError) as error:
        raise DataError(
            f"The data set in {path.parent} is damaged: delete it, and upload it again. ({error})"
        ) from None
    return array
