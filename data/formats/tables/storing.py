"""Stores sheets as one table, in two passes: the first learns the columns, the second writes."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.files import Reading, quoted
from bnode.data.formats.split_names import SPLITS, split_of
from bnode.data.formats.tables.columns import Encoder
from bnode.data.formats.tables.grid import Grid, Sheet
from bnode.data.formats.tables.profile import Block, Profile
from bnode.data.formats.tables.types import settle_notations
from bnode.data.uploads.description import CELLS_FILE, Column, Table
from bnode.data.uploads.raw import writing_npy

BLOCK_CELLS = 100_000
MAX_REPORTED_PROBLEMS = 20


def store_table(sheets: Sequence[Sheet], reading: Reading) -> Table:
    """Writes one sheet, or one for each split, into the reading's folder, and describes it."""
    grids = {split: Grid(sheet, reading) for split, sheet in _by_split(sheets, reading).items()}
    header = grids["train"].names
    profiles = [Profile(reading.options) for _ in header]
    splits = {split: _profile_rows(grid, grids["train"], profiles) for split, grid in grids.items()}

    kept = [i for i, profile in enumerate(profiles) if header[i] or profile.blanks < profile.cells]
    if len(kept) < 2:
        raise DataError(
            f"{sheets[0].name} has one column, and a table needs a target and a feature: check "
            "that it is a table, or set the option `separator`."
        )
    names = distinct_names([header[i] for i in kept], reading)
    notations = settle_notations(
        {name: profiles[i] for name, i in zip(names, kept, strict=True)},
        reading,
        hints_decimal_comma=sheets[0].hints_decimal_comma,
    )
    encoders = {
        i: Encoder(n, profiles[i], notations[n], reading) for n, i in zip(names, kept, strict=True)
    }
    shape = sum(splits.values()), len(kept)
    reading.check_room(8 * shape[0] * shape[1], sheets[0].name)
    with writing_npy(reading.folder / CELLS_FILE, shape, np.float64) as append:
        for blocks in (blocks for grid in grids.values() for blocks in column_blocks(grid)):
            append(np.column_stack([e.encode(blocks[i]) for i, e in encoders.items()]))
    columns = tuple(
        encoder.describe(leads=i == kept[0], unnamed=any(header) and not header[i])
        for i, encoder in encoders.items()
    )
    _report_problems(columns, reading)
    decimal_comma = any(notation and notation.setting == "," for notation in notations.values())
    gap = grids["train"].first_gap
    return Table(splits=splits, columns=columns, decimal_comma=decimal_comma, first_gap=gap)


def _profile_rows(grid: Grid, train: Grid, profiles: Sequence[Profile]) -> int:
    """Adds a split's cells to the profiles of the columns, and counts its rows."""
    name, count = grid.sheet.name, 0
    if grid.names != train.names:
        raise DataError(
            f"{name} has the columns {quoted(grid.names, 30)}, and {train.sheet.name} has "
            f"{quoted(train.names, 30)}: give them the same ones, or upload one file alone."
        )
    for blocks in column_blocks(grid):
        count += len(blocks[0].cells)
        for profile, block in zip(profiles, blocks, strict=True):
            profile.add(block)
    if not count:
        raise DataError(f"{name} has no rows of data: check the file, or the option `header`.")
    return count


def _report_problems(columns: Sequence[Column], reading: Reading) -> None:
    """A column that cannot be read stops the upload only if no job could do without it."""
    problems = [column.problem for column in columns if column.problem]
    if len(columns) - len(problems) < 2:
        raise DataError(problems[0])
    for problem in problems[:MAX_REPORTED_PROBLEMS]:
        reading.guess(f"{problem} Until then, a job that uses this column is refused.")


def _by_split(sheets: Sequence[Sheet], reading: Reading) -> dict[str, Sheet]:
    if len(sheets) == 1:
        return {"train": sheets[0]}
    named = {split_of(sheet.name): sheet for sheet in sheets}
    if None in named or "train" not in named or len(named) < len(sheets):
        raise DataError(
            f"The upload holds several tables, {quoted(sheet.name for sheet in sheets)}: upload "
            "one, or put train, validation and test in their names."
        )
    found = {split: named[split] for split in SPLITS if split in named}
    taken = ", ".join(f"{sheet.name} for {split}" for split, sheet in found.items())
    reading.guess(f"The tables are taken for splits: {taken}.")
    return found


def column_blocks(grid: Grid) -> Iterator[list[Block]]:
    """Runs of rows, as one block for each column."""
    rows, count = grid.rows(), max(16, BLOCK_CELLS // max(1, len(grid.names)))
    while run := list(islice(rows, count)):
        numbers, cells = zip(*run, strict=True)
        yield [Block(grid.sheet.name, numbers, column) for column in zip(*cells, strict=True)]


def distinct_names(header: list[str], reading: Reading) -> list[str]:
    """A name for each column: the header's, made unique, or else `column_N`."""
    names: dict[str, None] = {}
    for number, given in enumerate(header, start=1):
        name = given or f"column_{number}"
        while name in names:
            name = f"{name}_{number}"
        if given and name != given:
            reading.guess(f"Column {number} repeats the name {given!r}, and is called {name!r}.")
        names[name] = None
    return list(names)
