"""The columns that a trained model wants, from sheets that need have no others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.reading.context import Reading, some
from bnode.data.reading.wanted import Unlabelled, Wanted, column_of, usual_columns
from bnode.data.tables.grid import SAMPLE_ROWS, Grid, Sheet, filled_rows
from bnode.data.tables.notations import Notation, is_value
from bnode.data.tables.profile import Profile
from bnode.data.tables.storing import column_blocks, distinct_names
from bnode.data.tables.types import settle_notations
from bnode.spec.section import did_you_mean


def read_rows(sheets: Sequence[Sheet], reading: Reading, wanted: Wanted) -> Unlabelled:
    """The rows of all sheets, one after another."""
    if wanted.input_names is None:
        raise DataError(
            f"{sheets[0].name} is read as a table, and the model was not trained on one: send "
            f"images, or an array of examples shaped {list(wanted.input_shape)}."
        )
    missing = [*reading.options.missing, *wanted.precedent.options.missing]
    reading = replace(reading, options=reading.options.model_copy(update={"missing": missing}))
    names: list[str] = []
    parts = []
    for sheet in sheets:
        grid = _find_grid(sheet, reading, wanted.input_names)
        places = _find_columns(grid, reading, wanted.input_names)
        profiles = {name: Profile(reading.options) for name in places.keys() & wanted.input_names}
        before = len(names)
        for blocks in column_blocks(grid):
            names += (f"{sheet.name}:{number}" for number in blocks[0].numbers)
            wanted.check_count(len(names))
            for name, profile in profiles.items():
                profile.add(blocks[places[name]])
        if len(names) == before:
            raise DataError(f"{sheet.name} has no rows of data: check it, or the option `header`.")
        in_order = {name: profiles[name] for name in places if name in profiles}
        notations = _settle(in_order, sheet, reading, wanted.precedent.options.decimal)
        for blocks in column_blocks(grid):
            parts.append({n: _read(blocks[i].cells, notations.get(n)) for n, i in places.items()})
    return Unlabelled({name: np.concatenate([p[name] for p in parts]) for name in parts[0]}, names)


def _find_grid(sheet: Sheet, reading: Reading, features: Sequence[str]) -> Grid:
    """The names are known, which finds a header even above one row, where a guess may not."""
    if reading.options.header is None:
        for row in islice(filled_rows(sheet, reading), SAMPLE_ROWS):
            cells = {" ".join(cell.split()) for cell in row.cells}
            if all(column_of(feature, cells) for feature in features):
                options = reading.options.model_copy(update={"header": row.number})
                return Grid(sheet, replace(reading, options=options))
    return Grid(sheet, reading)


def _find_columns(grid: Grid, reading: Reading, features: Sequence[str]) -> dict[str, int]:
    """The position of each column that is wanted."""
    header = {name: place for place, name in enumerate(distinct_names(grid.names, reading))}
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


def _settle(
    profiles: Mapping[str, Profile], sheet: Sheet, reading: Reading, usual_decimal: str | None
) -> dict[str, Notation | None]:
    for name, profile in profiles.items():
        _check_cells(name, profile)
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


def _check_cells(name: str, profile: Profile) -> None:
    if gap := profile.examples.get("missing"):
        raise DataError(
            f"Column {name!r} has no value in {gap.place}: fill it in, or leave the row out with "
            "the option `skip`."
        )
    profile.candidates = [notation for notation in profile.candidates if notation.type != "date"]
    if not profile.candidates:
        misfits = [cell for notation, cell in profile.misfits.items() if notation.type == "number"]
        stray = [cell for cell in misfits if not is_value(cell.text)][:1]
        raise DataError(
            f"Column {name!r} should hold numbers, all written in one way, and has "
            f"{' and '.join(map(str, dict.fromkeys(stray or misfits)))}: mend that, or use the "
            "option `skip` or `decimal`."
        )


def _read(cells: Sequence[str], notation: Notation | None) -> NDArray[Any]:
    if notation is None:
        return np.array(cells, object)
    return np.array(notation.parse_all(list(cells)), np.float32)
