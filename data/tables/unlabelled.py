"""The columns that a trained model wants, from sheets that need have no others."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.reading.context import Reading, some
from bnode.data.reading.wanted import Unlabelled, Wanted, column_of, usual_columns
from bnode.data.tables.grid import SAMPLE_ROWS, Grid, Sheet, filled_rows
from bnode.data.tables.profile import Profile
from bnode.data.tables.storing import column_blocks, distinct_names
from bnode.data.tables.types import find_problem
from bnode.data.tables.unlabelled_cells import read_cells, settle_numbers
from bnode.spec.section import did_you_mean


def read_rows(sheets: Sequence[Sheet], reading: Reading, wanted: Wanted) -> Unlabelled:
    """The rows of all sheets, one after another."""
    if (features := wanted.input_names) is None:
        raise DataError(
            f"{sheets[0].name} is read as a table, and the model was not trained on one: send "
            f"images, or an array of examples shaped {list(wanted.input_shape)}."
        )
    given, usual = reading.options, wanted.precedent.options
    inherited = {
        "missing": [*given.missing, *usual.missing],
        "comments": usual.comments if given.comments is None else given.comments,
    }
    reading = replace(reading, options=given.model_copy(update=inherited))
    names: list[str] = []
    parts = []
    for sheet in sheets:
        grid = _find_grid(sheet, reading, features)
        places = _find_columns(grid, reading, features)
        profiles = {name: Profile(reading.options) for name in places}
        before = len(names)
        for blocks in column_blocks(grid):
            names += (f"{sheet.name}:{number}" for number in blocks[0].numbers)
            wanted.check_count(len(names))
            for name, profile in profiles.items():
                profile.add(blocks[places[name]])
        if len(names) == before:
            raise DataError(f"{sheet.name} has no rows of data: check it, or the option `header`.")
        for name, profile in profiles.items():
            if problem := find_problem(name, profile, None):
                raise DataError(problem)
        of_numbers = {name: profile for name, profile in profiles.items() if name in features}
        notations = settle_numbers(of_numbers, sheet, reading, wanted.precedent.options.decimal)
        for blocks in column_blocks(grid):
            parts.append(
                {
                    name: read_cells(name, blocks[place], notations.get(name), features)
                    for name, place in places.items()
                }
            )
    return Unlabelled({name: np.concatenate([p[name] for p in parts]) for name in parts[0]}, names)


def _find_grid(sheet: Sheet, reading: Reading, features: Sequence[str]) -> Grid:
    """The names are known, which finds a header even above one row, where a guess may not."""
    if reading.options.header is None:
        for row in islice(filled_rows(sheet, reading), SAMPLE_ROWS):
            cells = set(_respelt([" ".join(cell.split()) for cell in row.cells], features))
            if all(column_of(feature, cells) for feature in features):
                options = reading.options.model_copy(update={"header": row.number})
                return Grid(sheet, replace(reading, options=options))
    return Grid(sheet, reading)


def _find_columns(grid: Grid, reading: Reading, features: Sequence[str]) -> dict[str, int]:
    """The position of each column that is wanted."""
    names = _respelt(distinct_names(grid.names, reading), features)
    header = {name: place for place, name in enumerate(names)}
    found = {feature: column_of(feature, header) for feature in features}
    lacking = usual_columns([feature for feature, column in found.items() if column is None])
    if not lacking:
        return {column: header[column] for column in found.values() if column}
    needed = usual_columns(features)
    if not any(grid.names) and len(header) == len(needed):
        reading.guess(f"The columns of {grid.sheet.name} are taken to be {some(needed, 30)}.")
        return {name: place for place, name in enumerate(needed)}
    raise DataError(
        f"{grid.sheet.name} lacks the column {lacking[0]!r}.{did_you_mean(lacking[0], header)} "
        f"It has {some(header, 30)}, and needs a header with {some(needed, 30)}."
    )


def _respelt(header: list[str], features: Sequence[str]) -> list[str]:
    """A name in another case stands for a column that the header would otherwise lack."""
    lacking = {name.casefold(): name for name in set(usual_columns(features)) - set(header)}
    return [name if name in features else lacking.pop(name.casefold(), name) for name in header]
