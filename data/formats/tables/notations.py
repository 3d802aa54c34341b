"""The ways in which a cell can spell a number, a truth value, a date or a missing value."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import compress, product

import numpy as np
from numpy.typing import NDArray

from bnode.data.uploads.options import ColumnType, DateOrder, Options

_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{2,4}|\d)", re.I)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, 4, 9)
}


_MISSING_WORDS = "na n/a n.a. #n/a #na <na> nan -nan null none nil missing \\n ? . - -- – —"
MISSING = frozenset(
    "".join(letters)
    for word in ("", *_MISSING_WORDS.split())
    for letters in product(*zip(word, word.upper(), strict=True))
)
"""The usual spellings of a missing cell, in every mix of upper and lower case.

In a column of text only the empty one counts, as `NA` may be Namibia.
"""

UNSAVED_FORMULA = "=UNSAVED:"
"""Followed by a cell's address, it stands for a formula whose value the workbook does not hold."""

FLOAT32_MAX = 3.4e38
CURRENCY_SIGNS = "$€£¥₹"
_CURRENCY = re.compile(f" ?[{CURRENCY_SIGNS}] ?")
_PLAIN = str.maketrans("−–’\u00a0\u202f\u2009０１２３４５６７８９．，－％", "--'   0123456789.,-%")
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.*\d)-")


@dataclass(frozen=True)
class Notation:
    """One way of writing values, such as numbers with a decimal comma."""

    type: ColumnType
    setting: str | None
    """The value of the option `decimal` or `dates` that selects it, if it has a rival."""
    parse: Callable[[str], float]
    """Raises ValueError for a cell that is not in this notation."""

    def parse_all(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """The value of each cell. Raises ValueError if any is not in this notation."""
        if self.type == "number" and self.setting:
            # Most columns hold nothing but plain numbers, which NumPy parses all at once.
            joined = "\0".join(cells)
            if not joined.encode().translate(None, f"0123456789eE+-\0{self.setting}".encode()):
                with suppress(ValueError):
                    values = np.array(joined.replace(",", ".").split("\0"), np.float64)
                    if np.abs(values).max() <= FLOAT32_MAX:
                        return values
        parsed = {cell: self.parse(cell) for cell in dict.fromkeys(cells)}
        return np.array([parsed[cell] for cell in cells], np.float64)

    def parse_all_but(self, gaps: Collection[str], cells: Sequence[str]) -> NDArray[np.float64]:
        """As `parse_all`, with NaN for the cells that are among the `gaps`."""
        if not gaps:
            return self.parse_all(cells)
        values, filled = np.full(len(cells), np.nan), [cell not in gaps for cell in cells]
        values[filled] = self.parse_all(list(compress(cells, filled)))
        return values

    def read(self, cell: str) -> float | None:
        """The value of a cell, or None if it is not in this notation."""
        try:
            return self.parse(cell)
        except ValueError:
            return None


def _numbers(decimal: str, grouping: str) -> Notation:
    mark, exponent = re.escape(decimal), r"(?:[eE][+-]?\d+)?"
    plain = re.compile(rf"[+-]?(?:\d+{mark}?\d*|{mark}\d+){exponent}", re.ASCII)
    grouped = re.compile(
        rf"[+-]?[1-9]\d{{0,2}}([{grouping} '])(?:\d{{2,3}}\1)*\d{{3}}(?:{mark}\d*)?"
    )

    def parse(cell: str) -> float:
        divisor = 1
        if not plain.fullmatch(cell):
            cell = _CURRENCY.sub("", cell.translate(_PLAIN), count=1)
            if negative := _ACCOUNTANTS_MINUS.fullmatch(cell):
                cell = f"-{negative[1] or negative[2]}"
            if cell.endswith("%"):
                cell, divisor = cell[:-1].rstrip(), 100
            if match := grouped.fullmatch(cell):
                cell = cell.replace(match[1], "")
            if not plain.fullmatch(cell):
                raise ValueError(cell)
        if abs(value := float(cell.replace(decimal, ".")) / divisor) > FLOAT32_MAX:
            raise ValueError(cell)
        return value

    return Notation("number", decimal, parse)


def as_cell(value: object, decimal: str) -> str:
    """The text of a value that a file stores with its type, with this decimal mark."""
    if isinstance(value, float | Decimal):
        # A fourth decimal keeps 1.234 from looking like a thousand with a separator.
        text = re.sub(r"(\.\d{3})$", r"\g<1>0", repr(float(value)).removesuffix(".0"))
        return text.replace(".", decimal)
    return "" if value is None else str(value)


def _boolean(cell: str) -> float:
    return float(("false", "true").index(cell.lower()))


def default_earliest_year() -> int:
    """The year 99 years ago: measurements are of the past, so short years are too."""
    return datetime.now(UTC).year - 99


def parse_date(cell: str, order: DateOrder, earliest_year: int) -> float:
    """A date, with or without a time of day, as seconds since 1970.

    A year of two digits is the first from `earliest_year` on that ends in them.
    """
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


NUMBERS = {".": _numbers(".", ","), ",": _numbers(",", ".")}
BOOLEANS = Notation("boolean", None, _boolean)
USUAL_DATE_ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")


@cache
def dates(order: DateOrder, earliest_year: int) -> Notation:
    """The notation of dates in one order. It is cached, so that like columns share it."""
    return Notation("date", order, partial(parse_date, order=order, earliest_year=earliest_year))


def allowed_notations(options: Options) -> list[Notation]:
    """The notations that the options `decimal` and `dates` leave open."""
    orders = (options.dates,) if options.dates else USUAL_DATE_ORDERS
    earliest_year = options.earliest_year or default_earliest_year()
    numbers = [NUMBERS[options.decimal]] if options.decimal else NUMBERS.values()
    return [*numbers, BOOLEANS, *(dates(order, earliest_year) for order in orders)]


_USUAL_NOTATIONS = allowed_notations(Options())


@lru_cache(maxsize=1024)
def is_value(cell: str) -> bool:
    """Whether the cell is anything but text."""
    return any(notation.read(cell) is not None for notation in _USUAL_NOTATIONS)


def may_be_value(cell: str) -> bool:
    """Whether the cell could stand in a column of numbers, dates or truth values."""
    return cell in MISSING or cell.startswith(UNSAVED_FORMULA) or is_value(cell)
