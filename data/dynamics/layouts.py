"""Rearranges a table as it was saved into one with a column of times, and a row for each time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bnode.data.dynamics.table import MAX_CELLS, MAX_ROWS, Floats, SeriesTable
from bnode.data.uploads.description import Column
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.section import FieldError

# The names of the columns that are made here.
RECORD, TIME = "record", "time"

Block = Mapping[str, str]
"""Columns that belong together: by its name in the new table, each one's in the old."""


def rearrange(table: SeriesTable, data: SeriesData) -> tuple[SeriesTable, SeriesData]:
    """Applies `records`, `times` and `time_step`, and gives the new columns their roles."""
    if data.records:
        names, blocks = tuple(data.records), list(data.records.values())
        numbers = np.repeat(np.arange(len(names), dtype=np.float64), len(table))
        table = _stack(table, blocks, "data.records")
        table = _with(
            table, Column(name=RECORD, type="text", values=names), numbers, "data.records"
        )
        data = data if data.series else data.model_copy(update={"series": RECORD})
    if data.times or data.time_step:
        data = data.model_copy(update={"time": data.time or TIME})
    if data.times:
        table = _stack(table, _blocks_by_time(data), "data.times")
    if data.time_step:
        table = _with_even_times(table, data, data.time_step)
    return table, data


def check_times_are_known(data: SeriesData) -> None:
    """With `times`, a column that it leaves out has none. Call it once the roles are filled in."""
    used = [*data.observe.values(), *(each.column for each in data.inputs.values())]
    for column in used if data.times else ():
        if column not in data.times and column not in data.series_columns:
            message = f"Give the column of times of {column!r} too, or leave that column out."
            raise FieldError("data.times", message)


def _blocks_by_time(data: SeriesData) -> list[Block]:
    blocks: dict[str, dict[str, str]] = {}
    for column, time in data.times.items():
        if column == data.time or column in data.times.values():
            message = (
                f"{column!r} holds times. The key is what is measured, as in {{x: time_of_x}}."
            )
            raise FieldError("data.times", message)
        blocks.setdefault(time, {str(data.time): time})[column] = column
    return list(blocks.values())


def _stack(table: SeriesTable, blocks: Sequence[Block], key: str) -> SeriesTable:
    """Puts the blocks one below another. A column that is in none is repeated beside each."""
    used = {column for block in blocks for column in block.values()}
    names = list(dict.fromkeys(name for block in blocks for name in block))
    kept, rows = [name for name in table.columns if name not in used], len(blocks) * len(table)
    if rows > MAX_ROWS or rows * (len(names) + len(kept)) > MAX_CELLS:
        raise FieldError(
            key,
            f"One below another, these make {rows:,} rows, and a dynamics job takes {MAX_ROWS:,} "
            f"rows and {MAX_CELLS:,} cells: use fewer.",
        )
    stacked = replace(
        table,
        columns={name: table.columns[name] for name in kept},
        cells={name: np.tile(table.cells[name], len(blocks)) for name in kept},
    )
    for name in names:
        sources = [table.column(block[name], key) for block in blocks if name in block]
        empty = np.full(len(table), np.nan)
        cells = [table.cells[block[name]] if name in block else empty for block in blocks]
        stacked = _with(stacked, _merged(name, sources, key), np.concatenate(cells), key)
    return stacked


def _merged(name: str, sources: Sequence[Column], key: str) -> Column:
    first = sources[0]
    for column in sources:
        if column.type == "text":
            raise FieldError(key, f"Column {column.name!r} holds texts: name one of numbers.")
        if (column.type == "date") != (first.type == "date"):
            message = (
                f"Only one of {first.name!r} and {column.name!r} holds dates: make them alike."
            )
            raise FieldError(key, message)
    gap = next((f"{it.first_missing} of {it.name!r}" for it in sources if it.first_missing), None)
    return Column(name=name, type=first.type, first_missing=gap)


def _with_even_times(table: SeriesTable, data: SeriesData, step: float | str) -> SeriesTable:
    """Each series' first row is at 0."""
    key = "data.time_step"
    if table.first_gap:
        raise FieldError(
            key,
            f"Something blank or left out comes before {table.first_gap}, so rows cannot be "
            "counted as times. Write NA in a row that stands for a missing sample, remove one that "
            "does not, and upload the file again.",
        )
    if isinstance(step, str):
        column, cells = table.column(step, key), table.cells[step]
        found = np.unique(cells[~np.isnan(cells)])
        if column.type != "number" or len(found) != 1 or found[0] <= 0:
            message = f"Column {step!r} must hold one number above 0, once or in every row."
            raise FieldError(key, message)
        table, step = table.without(step), float(found[0])
    labels = [table.column(name, "data.series").name for name in data.series_columns]
    keys = np.nan_to_num([np.zeros(len(table)), *(table.cells[name] for name in labels)], nan=-1)
    series = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    order, counts = series.argsort(kind="stable"), np.empty(len(table))
    counts[order] = np.arange(len(table)) - series[order].searchsorted(series[order])
    # Rounded, so that three steps of 0.1 are the 0.3 that a user writes in a condition.
    times = np.array([float(f"{time:.15g}") for time in (step * counts).tolist()])
    return _with(table, Column(name=str(data.time), type="number"), times, key)


def _with(table: SeriesTable, column: Column, cells: Floats, key: str) -> SeriesTable:
    if (name := column.name) in table.columns:
        message = f"This makes a column {name!r}, and the table has one: use that, or rename it."
        raise FieldError(key, message)
    return replace(table, columns=table.columns | {name: column}, cells=table.cells | {name: cells})
