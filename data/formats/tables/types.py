"""Settles the notation of each column, or says what stands in the way."""

import math
from collections.abc import Mapping

from bnode.data.arrays import DataError
from bnode.data.files import Reading, quoted
from bnode.data.formats.tables.notations import UNSAVED_FORMULA, Notation
from bnode.data.formats.tables.profile import Profile

MEANINGS = {
    ",": "Commas in numbers are taken for decimal marks. The option `decimal` changes that.",
    "day_first": "Dates are taken to have the day first. The option `dates` changes that.",
    "month_first": "Dates are taken to have the month first. The option `dates` changes that.",
}
UNREADABLE = Notation("number", None, lambda _: math.nan)
"""The notation of a column of values that fits no other. Its cells are stored as missing."""


def settle_notations(
    profiles: Mapping[str, Profile], reading: Reading, *, hints_decimal_comma: bool
) -> dict[str, Notation | None]:
    """The notation of each column, by its name, with None for a column of text."""
    if unknown := reading.options.types.keys() - profiles.keys():
        raise DataError(
            f"The option `types` names {quoted(sorted(unknown))}, but the columns are "
            f"{quoted(profiles, 30)}."
        )
    fitting = {name: _fitting(name, profile, reading) for name, profile in profiles.items()}
    # A column that can be read in one way only shows how the table was written.
    shown = {notations[0] for notations in fitting.values() if len(notations) == 1}
    settled: dict[str, Notation | None] = {}
    for name, notations in fitting.items():
        if len(notations) > 1 and profiles[name].ambiguous:
            notations = [_resolve(name, profiles[name], shown, hints_decimal_comma, reading)]
        settled[name] = notations[0] if notations else None
        setting = notations[0].setting if len(notations) == 1 else None
        if setting in MEANINGS and setting not in (reading.options.decimal, reading.options.dates):
            reading.guess(MEANINGS[setting])
    return settled


def find_problem(name: str, profile: Profile, notation: Notation | None) -> str | None:
    """Why the column cannot be used, if some of its cells could not be read."""
    if profile.unsaved:
        first, last = (cell.text.removeprefix(UNSAVED_FORMULA) for cell in profile.unsaved)
        cells = f"{profile.unsaved_count:,} formulas, from {first} to {last}"
        return (
            f"Column {name!r} has {f'a formula in {first}' if first == last else cells}, for which "
            f"the workbook holds no value (first in {profile.unsaved[0].place}): open it in Excel "
            "or LibreOffice, recalculate it, and save it."
        )
    if notation is UNREADABLE or (notation and "stray" in profile.examples):
        return _explain_misfit(name, profile, None)
    return None


def _fitting(name: str, profile: Profile, reading: Reading) -> list[Notation]:
    """The notations that the column can be read in. The list is empty for a column of text."""
    wanted = reading.options.types.get(name)
    if wanted == "text":
        return []
    notations = [n for n in profile.candidates if wanted in (None, n.type)]
    fits_all = bool(notations) and "stray" not in profile.examples
    if wanted and not fits_all:
        raise DataError(_explain_misfit(name, profile, wanted))
    if not (fits_all or profile.mostly_values):
        return []
    if subtotal := profile.examples.get("subtotal"):  # Its row would mislead in every column.
        raise DataError(
            f"In column {name!r}, {subtotal} looks like the label of a total: leave such rows out "
            f"with the option `skip`, or keep them with `types.{name}=text`."
        )
    if not notations:
        return [UNREADABLE]
    code = None if "fraction" in profile.examples else profile.examples.get("code")
    if code and not wanted:
        reading.guess(
            f"Column {name!r} has codes such as {code}, and is kept as text. The option "
            f"`types.{name}=number` changes that."
        )
        return []
    if unit := profile.examples.get("unit"):
        how = "percentages are divided by 100" if "%" in unit.text else "the currency is dropped"
        reading.guess(f"Column {name!r} has cells such as {unit}: {how}.")
    if fill_value := profile.examples.get("fill value"):
        reading.guess(
            f"In column {name!r}, {fill_value} is read as a number. If it stands for no value, "
            "give it as the option `missing`."
        )
    return notations


def _explain_misfit(name: str, profile: Profile, wanted: str | None) -> str:
    misfits = [cell for n, cell in profile.misfits.items() if wanted in (None, n.type)]
    stray = profile.examples.get("stray")
    if stray is None and len(spellings := list(dict.fromkeys(misfits))) > 1:
        return (
            f"Column {name!r} mixes notations, as with {spellings[0]} and {spellings[1]}: write "
            f"it in one way, or keep it as text with the option `types.{name}=text`."
        )
    kind = f"should hold {wanted}s" if wanted else "mostly holds numbers, dates or truth values"
    return (
        f"Column {name!r} {kind}, but {stray or misfits[0]} cannot be read as "
        "one: fix that cell, or use one of the options `missing` (if it stands for no value), "
        f"`skip` or `header` (if the row is not data), `decimal`, or `types.{name}=text`."
    )


def _resolve(
    name: str, profile: Profile, shown: set[Notation], hints_decimal_comma: bool, reading: Reading
) -> Notation:
    """Chooses between two notations that read a cell differently, by the other columns."""
    cell, first = profile.ambiguous, profile.candidates[0]
    assert cell is not None
    agreeing = [notation for notation in profile.candidates if notation in shown]
    if first.type == "date":
        if len(agreeing) == 1:
            return agreeing[0]
        raise DataError(
            f"In column {name!r}, {cell} could have the day or the month first: set the option "
            "`dates` to day_first, month_first or year_first."
        )
    if not agreeing and "," not in cell.text and not hints_decimal_comma:
        agreeing = [first]
    if len(agreeing) != 1:
        raise DataError(
            f"In column {name!r}, the mark in {cell} could be a decimal mark or set off "
            "thousands: set the option `decimal` to the file's decimal mark, '.' or ','."
        )
    reading.guess(
        f"In column {name!r}, {cell} is read as {agreeing[0].parse(cell.text):g}. The option "
        "`decimal` changes that."
    )
    return agreeing[0]
