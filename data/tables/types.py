"""Settles the notation of each column, or says what stands in the way."""

from collections.abc import Mapping

from bnode.data.arrays import DataError
from bnode.data.reading.context import Reading, some
from bnode.data.tables.notations import DECIMAL_COMMA_GUESS, Notation, is_value
from bnode.data.tables.profile import Profile

MEANINGS = {
    ",": DECIMAL_COMMA_GUESS,
    "day_first": "Dates are taken to have the day first. The option `dates` changes that.",
    "month_first": "Dates are taken to have the month first. The option `dates` changes that.",
}


def settle_notations(
    profiles: Mapping[str, Profile], reading: Reading, *, hints_decimal_comma: bool
) -> dict[str, Notation | None]:
    """By column, with None for text."""
    if unknown := reading.options.types.keys() - profiles.keys():
        raise DataError(
            f"The option `types` names {some(sorted(unknown))}, but the columns are "
            f"{some(profiles, 30)}."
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


def _fitting(name: str, profile: Profile, reading: Reading) -> list[Notation]:
    wanted = reading.options.types.get(name)
    if wanted == "text":
        return []
    notations = [n for n in profile.candidates if wanted in (None, n.type)]
    if not notations and (wanted or profile.polled_values > profile.polled_texts):
        raise _mixed(name, profile, wanted)
    code = None if "fraction" in profile.examples else profile.examples.get("code")
    if notations and code and not wanted:
        reading.guess(
            f"Column {name!r} has codes such as {code}, and is kept as text. The option "
            f"`types.{name}=number` changes that."
        )
        return []
    if notations and (unit := profile.examples.get("unit")):
        how = "percentages are divided by 100" if "%" in unit.text else "the currency is dropped"
        reading.guess(f"Column {name!r} has cells such as {unit}: {how}.")
    return notations


def _mixed(name: str, profile: Profile, wanted: str | None) -> DataError:
    misfits = [cell for n, cell in profile.misfits.items() if wanted in (None, n.type)]
    stray = next((cell for cell in misfits if not is_value(cell.text)), None)
    if stray is None and len(spellings := list(dict.fromkeys(misfits))) > 1:
        return DataError(
            f"Column {name!r} mixes notations, as with {spellings[0]} and {spellings[1]}: write "
            f"it in one way, or keep it as text with the option `types.{name}=text`."
        )
    kind = f"should hold {wanted}s" if wanted else "mostly holds numbers, dates or truth values"
    return DataError(
        f"Column {name!r} {kind}, but {stray or misfits[0]} cannot be read as "
        "one: mend that cell, or use one of the options `missing` (if it stands for no value), "
        f"`skip` or `header` (if the row is not data), `decimal`, or `types.{name}=text`."
    )


def _resolve(
    name: str, profile: Profile, shown: set[Notation], hints_decimal_comma: bool, reading: Reading
) -> Notation:
    cell, first = profile.ambiguous, profile.candidates[0]
    assert cell is not None
    agreeing = [notation for notation in profile.candidates if notation in shown]
    if first.type == "date":
        if len(agreeing) == 1:
            return agreeing[0]
        raise DataError(
            f"In column {name!r}, {cell} could have the day or the month first: set the option "
            "`dates` to day_first or month_first."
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
