"""Notices a column that tells separate runs apart, and that the job has given no role."""

import re
from collections.abc import Sequence

import numpy as np

from bnode.data.dynamics.table import Floats, SeriesTable
from bnode.data.uploads.description import Column
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.section import FieldError

MAX_COLUMNS = 50
MIN_ROWS_OF_A_RUN = 2
RUN_NAME = re.compile(
    r"(.*[ _.])?(series|run|experiment|trial|batch|replicate|subject|patient|id)"
    r"([ _.]?(id|no|number))?",
    re.IGNORECASE,
)


def check_unnamed_groups(table: SeriesTable, data: SeriesData) -> list[str]:
    """Raises a FieldError that asks for the role of a column that seems to tell runs apart.

    A job that writes the role's key as null has answered, and gets a note in place of the error.
    """
    taken = {data.time, data.series, data.variable, data.value, *data.observe.values()}
    taken |= {each.column for each in data.inputs.values()}
    unused = [each for each in table.columns.values() if each.name not in taken][:MAX_COLUMNS]
    return _check_shared_times(table, data, unused) or _check_joined_runs(table, data, unused)


def _check_shared_times(
    table: SeriesTable, data: SeriesData, unused: Sequence[Column]
) -> list[str]:
    """Rows of one time are taken for replicates only if the job says so."""
    keys = np.array([table.cells[name] for name in (data.time, data.series, data.variable) if name])
    rows = np.flatnonzero(~np.isnan(keys).any(axis=0))
    _, moments, repeats = np.unique(keys[:, rows], axis=1, return_inverse=True, return_counts=True)
    if len(repeats) == len(rows):
        return []
    for column in unused:
        cells = table.cells[column.name][rows]
        kinds, groups = np.unique(cells, return_inverse=True)
        parted = len(np.unique(moments.ravel() * len(kinds) + groups)) > len(repeats)
        if parted and len(kinds) < len(rows) and _names_groups(column, kinds, repeats.max()):
            found = (
                f"Rows with the same time differ in {column.name!r}. If that names separate runs, "
                "set data.series to it; if it names what was measured, data.variable."
            )
            role = "series" if data.series is None else "variable"
            if role not in data.model_fields_set:
                raise FieldError("data", f"{found} For replicates, set data.{role} to null.")
            return [f"{found} As it is, they are taken for replicates."]
    return []


def _names_groups(column: Column, kinds: Floats, most_at_a_time: int) -> bool:
    """Whether a column labels runs. A measurement has more values than one time has rows."""
    numbers_runs = len(kinds) <= most_at_a_time and not np.isnan(kinds).any()
    return column.type == "text" or column.identifies or numbers_runs


def _check_joined_runs(table: SeriesTable, data: SeriesData, unused: Sequence[Column]) -> list[str]:
    if data.series is not None:
        return []
    for column in unused:
        count = _count_runs(column, table.cells[column.name], table.cells[str(data.time)])
        if count > 1:
            found = f"Column {column.name!r} looks like the label of {count:,} separate runs."
            if "series" not in data.model_fields_set:
                fix = "Name it here, or give null to fit all rows as one series."
                raise FieldError("data.series", f"{found} {fix}")
            return [f"{found} They are joined into one series, with one initial state."]
    return []


def _count_runs(column: Column, cells: Floats, times: Floats) -> int:
    """The runs that a column labels. 0 for sparse remarks, and conditions that come and go."""
    filled = ~np.isnan(cells)
    kinds, sizes = np.unique(cells[filled], return_counts=True)
    if filled.mean() <= 0.5 or np.median(sizes) < MIN_ROWS_OF_A_RUN:
        return 0
    if RUN_NAME.fullmatch(column.name) and (column.values or column.type == "number"):
        return len(kinds)
    numbered = column.type == "number" and np.array_equal(kinds, 1 + np.arange(len(kinds)))
    orders = cells[filled], cells[filled][times[filled].argsort(kind="stable")]
    unbroken = any(np.count_nonzero(np.diff(order)) < len(kinds) for order in orders)
    return len(kinds) if unbroken and (column.values or numbered) else 0
