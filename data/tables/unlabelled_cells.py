"""The cells of columns whose type a trained model has settled already."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.reading.context import Reading, some
from bnode.data.tables.grid import Sheet
from bnode.data.tables.notations import Notation
from bnode.data.tables.profile import Block, Profile
from bnode.data.tables.types import settle_notations


def settle_numbers(
    profiles: Mapping[str, Profile], sheet: Sheet, reading: Reading, usual_decimal: str | None
) -> dict[str, Notation | None]:
    """The training data's decimal mark holds, unless the sheet shows that it has the other."""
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


def read_cells(
    column: str, block: Block, notation: Notation | None, features: Sequence[str]
) -> NDArray[Any]:
    if notation is None:
        return _texts(column, block, features)
    return np.array(notation.parse_all(list(block.cells)), np.float64)


def _check_cells(name: str, profile: Profile) -> None:
    if gap := profile.examples.get("missing"):
        raise DataError(
            f"Column {name!r} has no value in {gap.place}: fill it in, or leave the row out with "
            "the option `skip`."
        )
    profile.candidates = [notation for notation in profile.candidates if notation.type != "date"]
    if (stray := profile.examples.get("stray")) or not profile.candidates:
        misfits = [cell for notation, cell in profile.misfits.items() if notation.type == "number"]
        found = " and ".join(map(str, [stray] if stray else dict.fromkeys(misfits)))
        raise DataError(
            f"Column {name!r} should hold numbers, all written in one way, and has {found}: "
            "mend that, or use the option `skip` or `decimal`."
        )


def _texts(column: str, block: Block, features: Sequence[str]) -> NDArray[Any]:
    """As the training data spelt them, from which they may differ in their kind of spaces."""
    known = [f.removeprefix(f"{column}=") for f in features if f.startswith(f"{column}=")]
    spellings = {" ".join(text.split()): text for text in known} | {text: text for text in known}
    for cell in dict.fromkeys(block.cells):
        if (text := spellings.get(cell) or spellings.get(" ".join(cell.split()))) is None:
            raise DataError(
                f"Column {column!r} has {block.first(cell)}, and the training data had only "
                f"{some(known, 20)}: mend that cell, or leave the row out with the option `skip`."
            )
        spellings[cell] = text
    return np.array([spellings[cell] for cell in block.cells], object)
