"""Rows that belong together, such as those of one series or patient, and are held out together.

Were they split one by one, held-out scores would measure how well a network recalls the groups
that it was trained on, and not how well it predicts a new one.
"""

import re

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import Indices, hold_out
from bnode.data.uploads.description import Column, Table
from bnode.spec.dataset import Data
from bnode.spec.section import FieldError

Floats = NDArray[np.float64]

TIME_NAME = re.compile(
    r"(t|time|timestamp|date|datetime|year|month|week|day|hour|minute|second)s?([ _.(\[].*)?",
    re.IGNORECASE,
)
_NUMBERED = r"([ _.]?(id|no|number))?"
SUBJECT_NAME = re.compile(rf"(series|subject|patient|participant){_NUMBERED}|id", re.IGNORECASE)
# Without a column of times, these may as well name a condition that is a feature.
RUN_NAME = re.compile(rf"(run|experiment|trial|batch|replicate){_NUMBERED}", re.IGNORECASE)
# Of fewer groups, holding one out takes so much of the data that the user must choose it.
MIN_GROUPS = 5
MIN_ROWS_OF_A_SERIES = 3
MAX_TIME_COLUMNS = 4


def find_group(table: Table, sample: Floats, target: Column, data: Data) -> Column | None:
    """The column that tells groups apart, judged by its name and by the rows in `sample`.

    Raises a FieldError if a column seems to tell series apart, but may be meant as a feature.
    """
    columns = list(zip(table.columns, sample.T, strict=True))
    timelines = [cells for each, cells in columns if _holds_times(each)][:MAX_TIME_COLUMNS]
    doubtful = None
    for column, cells in columns:
        if column is target or _holds_times(column) or not (kinds := _count_labels(column, cells)):
            continue
        named = SUBJECT_NAME.fullmatch(column.name) or (
            timelines and RUN_NAME.fullmatch(column.name)
        )
        could_label = named or column.identifies or column.values or cells.max() == kinds
        separates = could_label and any(_separates_series(cells, times) for times in timelines)
        if (named or separates) and column.name in (data.features or ()):
            return None
        if (named or (separates and column.identifies)) and kinds >= MIN_GROUPS:
            return column
        doubtful = doubtful or (column if separates else None)
    if doubtful:
        raise FieldError(
            "data.group",
            f"Column {doubtful.name!r} seems to tell series apart, and a split by rows would put "
            "each series on both sides. Name it here to hold out whole series, or give false to "
            "split by rows. To fit the series' dynamics, use `task: dynamics`.",
        )
    return None


def _holds_times(column: Column) -> bool:
    return column.type == "date" or (
        column.type == "number" and bool(TIME_NAME.fullmatch(column.name))
    )


def _count_labels(column: Column, cells: Floats) -> int:
    """How many different labels the cells hold. 0 unless they are several that repeat."""
    if column.problem or column.missing or column.type == "boolean" or (cells % 1).any():
        return 0
    kinds = len(np.unique(cells))
    return kinds if 1 < kinds <= len(cells) / 2 else 0


def _separates_series(labels: Floats, times: Floats) -> bool:
    """Whether time starts over with each label, or the labels share times that none repeats."""
    kinds, rows = len(np.unique(labels)), len(labels)
    if rows < MIN_ROWS_OF_A_SERIES * kinds or np.isnan(times).any():
        return False
    changes, falls = np.diff(labels) != 0, np.diff(times) < 0
    if changes.sum() == kinds - 1 and np.array_equal(changes, falls):
        return True
    shared = len(np.unique(times)) <= rows / 2
    return shared and len(np.unique([labels, times], axis=1).T) == rows


def split_by_group(
    groups: Floats, classes: NDArray[np.int64] | None, splits: dict[str, Indices], data: Data
) -> dict[str, Indices]:
    """`splits` with the parts that `data` holds out, each made of whole groups from `train`.

    Groups are picked class by class, by the class of each one's first row.
    """
    splits = dict(splits)
    _, firsts, of_row = np.unique(groups, return_index=True, return_inverse=True)
    strata = np.zeros(len(firsts)) if classes is None else classes[firsts]
    pool = np.unique(of_row[splits["train"]])
    total = len(pool)
    for name, share in (("test", data.test), ("validation", data.validation)):
        if not share or name in splits:
            continue
        if (count := max(1, round(share * total))) >= len(pool):
            raise FieldError(
                f"data.{name}",
                f"This leaves none of the {total} groups of {data.group!r} to train on: choose a "
                "smaller share, or 0.",
            )
        pool, picked = hold_out(pool, strata, count, data.split_seed)
        held_out = np.isin(of_row[splits["train"]], picked)
        splits[name], splits["train"] = splits["train"][held_out], splits["train"][~held_out]
    return splits
