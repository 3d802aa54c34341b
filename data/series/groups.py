"""Rows that share a time pass for replicates, though a column with no role may tell them apart."""

import numpy as np

from bnode.data.series.table import Floats, SeriesTable
from bnode.data.uploads.description import Column
from bnode.spec.section import FieldError
from bnode.spec.series.dataset import SeriesData

MAX_COLUMNS = 50


def mind_groups(table: SeriesTable, data: SeriesData) -> list[str]:
    """Raises a FieldError for such a column, or gives a note if the job says what to observe."""
    keys = np.array([table.cells[name] for name in (data.time, data.series, data.variable) if name])
    rows = np.flatnonzero(~np.isnan(keys).any(axis=0))
    _, moments, repeats = np.unique(keys[:, rows], axis=1, return_inverse=True, return_counts=True)
    if len(repeats) == len(rows):
        return []
    taken = {data.time, data.series, data.variable, data.value, *data.observe.values()}
    taken |= {each.column for each in data.inputs.values()}
    for column in [each for each in table.columns.values() if each.name not in taken][:MAX_COLUMNS]:
        cells = table.cells[column.name][rows]
        kinds, groups = np.unique(cells, return_inverse=True)
        parted = len(np.unique(moments.ravel() * len(kinds) + groups)) > len(repeats)
        if parted and len(kinds) < len(rows) and _names_groups(column, kinds, repeats.max()):
            found = (
                f"Rows with the same time differ in {column.name!r}. If that names separate runs, "
                "set data.series to it; if it names what was measured, data.variable."
            )
            if not data.observe:
                raise FieldError("data", f"{found} For replicates, set data.observe.")
            return [f"{found} As it is, they are taken for replicates."]
    return []


def _names_groups(column: Column, kinds: Floats, most_at_a_time: int) -> bool:
    """A measurement takes more values than there are rows at one time, and a run's number not."""
    numbers_runs = len(kinds) <= most_at_a_time and not np.isnan(kinds).any()
    return column.type == "text" or column.identifies or numbers_runs
