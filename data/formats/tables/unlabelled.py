"""Reads from tables the columns that a trained model takes, as its training data had them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.files import Reading, quoted
from bnode.data.formats.tables.grid import SAMPLE_ROWS, Grid, Sheet, filled_rows
from bnode.data.formats.tables.notations import Notation
from bnode.data.formats.tables.profile import Block, Profile
from bnode.data.formats.tables.storing import column_blocks, distinct_names
from bnode.data.formats.tables.types import find_problem, settle_notations
from bnode.data.gaps import marker_of
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled, column_of, usual_columns
from bnode.spec.section import did_you_mean


def read_rows(sheets: Sequence[Sheet], reading: Reading, wanted: ExpectedInputs) -> Unlabelled:
    """The model's input columns, by name, with the rows of all sheets one after another."""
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
    parts: dict[str, list[NDArray[Any]]] = {}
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
        for name, profile in of_numbers.items():
            _check_cells(name, profile, may_lack=marker_of(name) in features)
        notations = _settle_numbers(of_numbers, sheet, reading, wanted.precedent.options.decimal)
        for blocks in column_blocks(grid):
            for name, place in places.items():
                block, profile = blocks[place], profiles[name]
                parts.setdefault(name, []).append(
                    notation.parse_all_but(profile.gaps_among(block.cells), block.cells)
                    if (notation := notations.get(name))
                    else _texts(name, block, features, profile.blank_texts)
                )
    return Unlabelled({name: np.concatenate(cells) for name, cells in parts.items()}, names)


def _find_grid(sheet: Sheet, reading: Reading, features: Sequence[str]) -> Grid:
    """Finds the header by the known names, which works even above a single row."""
    if reading.options.header is None and sheet.names is None:
        for row in islice(filled_rows(sheet, reading), SAMPLE_ROWS):
            cells = set(_in_training_case([" ".join(cell.split()) for cell in row.cells], features))
            if all(column_of(feature, cells) for feature in features):
                options = reading.options.model_copy(update={"header": row.number})
                return Grid(sheet, replace(reading, options=options))
    return Grid(sheet, reading)


def _find_columns(grid: Grid, reading: Reading, features: Sequence[str]) -> dict[str, int]:
    """The position of each column that the model takes."""
    names = _in_training_case(distinct_names(grid.names, reading), features)
    header = {name: place for place, name in enumerate(names)}
    found = {feature: column_of(feature, header) for feature in features}
    lacking = usual_columns([feature for feature, column in found.items() if column is None])
    if not lacking:
        return {column: header[column] for column in found.values() if column}
    needed = usual_columns(features)
    if not any(grid.names) and len(header) == len(needed):
        reading.guess(f"The columns of {grid.sheet.name} are taken to be {quoted(needed, 30)}.")
        return {name: place for place, name in enumerate(needed)}
    raise DataError(
        f"{grid.sheet.name} lacks the column {lacking[0]!r}.{did_you_mean(lacking[0], header)} "
        f"It has {quoted(header, 30)}, and needs a header with {quoted(needed, 30)}."
    )


def _in_training_case(header: list[str], features: Sequence[str]) -> list[str]:
    """The header, with names that differ only in case spelt as in the training data."""
    lacking = {name.casefold(): name for name in set(usual_columns(features)) - set(header)}
    return [name if name in features else lacking.pop(name.casefold(), name) for name in header]


def _settle_numbers(
    profiles: Mapping[str, Profile], sheet: Sheet, reading: Reading, usual_decimal: str | None
) -> dict[str, Notation | None]:
    """Each column's notation: that of the training data, unless the sheet shows another."""
    unsure = [profile for profile in profiles.values() if len(profile.candidates) > 1]
    shown = {p.candidates[0].setting for p in profiles.values() if len(p.candidates) == 1}
    if usual_decimal and shown <= {None, usual_decimal}:
        for profile in unsure:
            profile.candidates = [n for n in profile.candidates if n.setting == usual_decimal]
            if cell := profile.ambiguous:
                reading.guess(
                    f"{cell} is read as {profile.candidates[0].parse(cell.text):g}, as in the "
                    "training data. The option `decimal` changes that."
                )
    # Stated, so that 007 is a number here as it was there, and not a code.
    types = {name: profile.candidates[0].type for name, profile in profiles.items()}
    typed = replace(reading, options=reading.options.model_copy(update={"types": types}))
    return settle_notations(profiles, typed, hints_decimal_comma=sheet.hints_decimal_comma)


def _check_cells(name: str, profile: Profile, *, may_lack: bool) -> None:
    if (gap := profile.examples.get("missing")) and not may_lack:
        raise DataError(
            f"Column {name!r} has no value in {gap.place}, and had one in every row that was "
            "fitted: fill it in, or leave the row out with the option `skip`."
        )
    profile.candidates = [notation for notation in profile.candidates if notation.type != "date"]
    if (stray := profile.examples.get("stray")) or not profile.candidates:
        misfits = [cell for notation, cell in profile.misfits.items() if notation.type == "number"]
        found = " and ".join(map(str, [stray] if stray else dict.fromkeys(misfits)))
        raise DataError(
            f"Column {name!r} should hold numbers, all written in one way, and has {found}: "
            "fix that, or use the option `skip` or `decimal`."
        )


def _texts(
    column: str, block: Block, features: Sequence[str], blanks: frozenset[str]
) -> NDArray[Any]:
    """The cells as the training data spelt them, which may differ in their kind of spaces."""
    known = [f.removeprefix(f"{column}=") for f in features if f.startswith(f"{column}=")]
    spellings = {" ".join(text.split()): text for text in known} | {text: text for text in known}
    spellings |= dict.fromkeys(blanks, "") if "" in known else {}
    for cell in dict.fromkeys(block.cells):
        if (text := spellings.get(cell, spellings.get(" ".join(cell.split())))) is None:
            raise DataError(
                f"Column {column!r} has {block.first(cell)}, and the training data had only "
                f"{quoted(known, 20)}: fix that cell, or leave the row out with the option `skip`."
            )
        spellings[cell] = text
    return np.array([spellings[cell] for cell in block.cells], object)
