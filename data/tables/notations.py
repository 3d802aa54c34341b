"""The ways in which a cell can spell a number, a truth value, a date or nothing."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from bnode.data.tables.dates import default_earliest_year, parse_date
from bnode.data.uploads.options import ColumnType, DateOrder, Options

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil"}
    | {"missing", "\\n", "?", ".", "-", "--", "–", "—"}
)
"""In lower case. In a column of text only the empty one counts, as `NA` may be Namibia."""

UNSAVED_FORMULA = "=UNSAVED:"
"""Followed by a cell's address, it stands for a formula whose value the workbook does not hold."""

DECIMAL_COMMA_GUESS = (
    "Commas in numbers are taken for decimal marks. The option `decimal` changes that."
)
"""Stored uploads hold this text, and are known by it to have had decimal commas."""

FLOAT32_MAX = 3.4e38
CURRENCY = re.compile(r" ?[$€£¥₹] ?")
_PLAIN = str.maketrans("−–’\u00a0\u202f\u2009０１２３４５６７８９．，－％", "--'   0123456789.,-%")
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.*\d)-")


@dataclass(frozen=True)
class Notation:
    type: ColumnType
    setting: str | None
    """The value of the option `decimal` or `dates` that selects it, if it has a rival."""
    parse: Callable[[str], float]
    """Raises ValueError for a cell that is not in this notation."""

    def parse_all(self, cells: list[str]) -> list[float]:
        """Several times quicker than `parse` for plain numbers, which most cells are."""
        if self.type == "number" and self.setting:
            joined = "\0".join(cells)
            if not re.search(rf"[^0-9eE\0+{self.setting}-]", joined):
                with suppress(ValueError):
                    values = list(map(float, joined.replace(",", ".").split("\0")))
                    if max(map(abs, values)) <= FLOAT32_MAX:
                        return values
        return list(map(self.parse, cells))

    def read(self, cell: str) -> float | None:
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
            cell = CURRENCY.sub("", cell.translate(_PLAIN), count=1)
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


def _boolean(cell: str) -> float:
    return float(("false", "true").index(cell.lower()))


NUMBERS_AND_TRUTHS = (_numbers(".", ","), _numbers(",", "."), Notation("boolean", None, _boolean))
USUAL_DATE_ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")


@cache
def dates(order: DateOrder, earliest_year: int) -> Notation:
    """Cached, so that columns which are written alike have equal notations."""
    return Notation("date", order, partial(parse_date, order=order, earliest_year=earliest_year))


def allowed_notations(options: Options) -> list[Notation]:
    orders = (options.dates,) if options.dates else USUAL_DATE_ORDERS
    earliest_year = options.earliest_year or default_earliest_year()
    return [
        *(
            n
            for n in NUMBERS_AND_TRUTHS
            if n.type != "number" or options.decimal in (None, n.setting)
        ),
        *(dates(order, earliest_year) for order in orders),
    ]


_USUAL_NOTATIONS = allowed_notations(Options())


def is_value(cell: str) -> bool:
    """Whether the cell is anything but text."""
    return any(notation.read(cell) is not None for notation in _USUAL_NOTATIONS)


def may_be_value(cell: str) -> bool:
    """Whether the cell could stand in a column of numbers, dates or truth values."""
    return cell.lower() in MISSING or cell.startswith(UNSAVED_FORMULA) or is_value(cell)
