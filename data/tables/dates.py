"""Reads a date, with or without a time of day, as seconds since 1970."""

import re
from datetime import UTC, datetime

from bnode.data.uploads.options import DateOrder

_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{2,4}|\d)", re.I)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, 4, 9)
}


def default_earliest_year() -> int:
    """Measurements are of the past, so a year of two digits is one of the last hundred."""
    return datetime.now(UTC).year - 99


def parse_date(cell: str, order: DateOrder, earliest_year: int) -> float:
    """A year of two digits is the first from `earliest_year` on that ends in them."""
    year, month, day, clock = split_date(cell, order)
    if len(year) == 2:
        year = str(earliest_year + (int(year) - earliest_year) % 100)
    date = f"{year}-{_MONTH_NUMBERS.get(month.lower(), month):0>2}-{day:0>2}"
    moment = datetime.fromisoformat(f"{date}T{_iso_clock(clock or '00:00')}")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def split_date(cell: str, order: DateOrder) -> tuple[str, str, str, str]:
    """The year, month, day and time of day, as written. `order` decides what the cell does not."""
    if (match := _DATE.match(cell)) is None:
        raise ValueError(cell)
    (first, second, third), clock = match.groups(), cell[match.end() :].lstrip("T, ")
    if first.isdigit() and (len(first) == 4 or order == "year_first"):
        return first, second, third, clock
    if second.isalpha() or (order == "day_first" and first.isdigit()):
        return third, second, first, clock
    return third, first, second, clock


def _iso_clock(clock: str) -> str:
    if re.fullmatch(r"\d\d:[\d:.,+Z-]+", clock):
        return clock
    for pattern in _CLOCKS:
        try:
            return datetime.strptime(clock, pattern).time().isoformat()
        except ValueError:
            continue
    raise ValueError(clock)
