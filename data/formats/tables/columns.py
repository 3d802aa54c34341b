"""Turns a column's cells into stored numbers, and describes the column."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import cast

import numpy as np
from numpy.typing import NDArray

from bnode.data.files import Reading, quoted
from bnode.data.formats.tables.notations import (
    MISSING,
    Notation,
    dates,
    default_earliest_year,
    split_date,
)
from bnode.data.formats.tables.profile import Block, Cell, Profile
from bnode.data.formats.tables.types import find_problem
from bnode.data.uploads.description import Column
from bnode.data.uploads.limits import CLASSES
from bnode.data.uploads.options import DateOrder, Options

ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|id[ _.-].*|index|idx|row( ?names?)?|nr\.?|no\.|#|unnamed: 0)"
    r"|.*[a-z](Id|ID)"
)
# Fewer rows than this can count up, or all differ, by chance.
FEW_ROWS = 4
# Serial numbers may start anywhere, be shuffled and have gaps, so it takes more rows to tell them.
MIN_SERIAL_ROWS = 20
POLLED_SERIAL_ROWS = 1000
SERIAL_SPAN = 1.25
# A year this close after the present one may as well be planned as be nearly a century old.
DOUBTFUL_YEARS = 10


class Encoder:
    """The second pass over a column, in the notation that the first has settled (None for text)."""

    def __init__(
        self, name: str, profile: Profile, notation: Notation | None, reading: Reading
    ) -> None:
        self._name, self._profile, self._notation, self._reading = name, profile, notation, reading
        self._problem = find_problem(name, profile, notation)
        self._years: ShortYears | None = None
        if notation and notation.type == "date":
            self._years = ShortYears(name, notation, reading.options)
        self._codes: dict[str, int] = {}
        """The number that each text is stored as, in order of appearance."""
        self._lone_last = ""
        """The last cell so far, if no other has its text."""
        self._next_count: float | None = None
        self._counts_rows = notation is not None and notation.type == "number"
        self._first_values = np.empty(0)
        self._least, self._most = math.inf, -math.inf

    def encode(self, block: Block) -> NDArray[np.float64]:
        """The numbers that the cells are stored as, with NaN for a missing one."""
        cells = block.cells
        values = self._parse(cells, self._notation) if self._notation else self._code_texts(cells)
        if self._years:
            self._years.add(block, values)
        self._first_values = np.append(self._first_values, values)[:POLLED_SERIAL_ROWS]
        self._least, self._most = min(self._least, values.min()), max(self._most, values.max())
        if self._counts_rows:
            start = min(values[0], 1) if self._next_count is None else self._next_count
            # One stray text does not make row numbers a measurement.
            strays = np.isnan(values) & ("stray" in self._profile.examples)
            counts = (values == start + np.arange(len(cells))) | strays
            self._counts_rows = start >= 0 and start % 1 == 0 and bool(counts.all())
            self._next_count = start + len(cells)
        return values

    def describe(self, *, leads: bool, unnamed: bool) -> Column:
        """The column's description, once all its cells are encoded.

        `leads` says that this is the first column, and `unnamed` that the header skips it.
        """
        profile, problem = self._profile, self._problem or (self._years and self._years.problem())
        if self._years and (guess := self._years.guess()):
            self._reading.guess(guess)
        gaps, first_gap = profile.missing, profile.examples.get("missing")
        identifies = bool(ID_NAME.fullmatch(self._name)) or (leads and unnamed)
        if self._notation is None:
            gaps, first_gap = profile.blanks, profile.examples.get("blank")
            filled = profile.cells - gaps
            identifies |= filled >= FEW_ROWS and len(self._codes) > 0.9 * filled
            self._remark_on_texts()
        else:
            identifies |= leads and self._counts_rows and profile.cells >= FEW_ROWS
            identifies |= leads and self._holds_serial_numbers(profile.cells)
        keeps_texts = self._notation is None and len(self._codes) <= CLASSES.most
        return Column(
            name=self._name,
            type=self._notation.type if self._notation else "text",
            values=tuple(self._codes) if keeps_texts else None,
            missing=gaps,
            first_missing=first_gap.place if first_gap else None,
            identifies=identifies,
            problem=problem,
        )

    def _parse(self, cells: Sequence[str], notation: Notation) -> NDArray[np.float64]:
        gaps = self._profile.gaps_among(cells)
        if self._problem:
            gaps |= {cell for cell in set(cells) if notation.read(cell) is None}
        return notation.parse_all_but(gaps, cells)

    def _code_texts(self, cells: Sequence[str]) -> NDArray[np.float64]:
        ends_in_new_text = cells[-1] not in self._codes and cells.count(cells[-1]) == 1
        self._lone_last = cells[-1] if ends_in_new_text else ""
        blanks = self._profile.blank_texts
        codes = {cell: self._code(cell) for cell in dict.fromkeys(cells) if cell not in blanks}
        return np.array([codes.get(cell, math.nan) for cell in cells], np.float64)

    def _holds_serial_numbers(self, rows: int) -> bool:
        """Whole numbers that never repeat, and all but fill their range."""
        seen = self._first_values
        whole_and_distinct = (seen % 1 == 0).all() and len(np.unique(seen)) == len(seen)
        dense = self._most - self._least < SERIAL_SPAN * rows
        return bool(rows >= MIN_SERIAL_ROWS and whole_and_distinct and dense)

    def _code(self, cell: str) -> float:
        if len(self._codes) > CLASSES.most:
            return -1
        return self._codes.setdefault(cell, len(self._codes))

    def _remark_on_texts(self) -> None:
        if doubtful := [text for text in self._codes if text in MISSING]:
            self._reading.guess(
                f"In column {self._name!r}, {quoted(doubtful)} is kept as text. If it stands for "
                "no value, give it as the option `missing`."
            )
        if (last := self._lone_last) and any(t != last and t.startswith(last) for t in self._codes):
            self._reading.guess(
                f"Column {self._name!r} ends in {last!r}, which only begins another of its texts. "
                "It is kept: check that the file is not cut short."
            )
        spellings = Counter(map(_folded, self._codes))
        if alike := sorted((t for t in self._codes if spellings[_folded(t)] > 1), key=_folded):
            self._reading.guess(
                f"In column {self._name!r}, texts that differ only in how they were typed are "
                f"kept apart: {quoted(alike)}. If they mean the same, spell them alike."
            )


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


class ShortYears:
    """Finds what years of two digits leave open: the century, and whether the year comes first."""

    def __init__(self, name: str, notation: Notation, options: Options) -> None:
        self._name, self._notation, self._options = name, notation, options
        self._earliest_year = options.earliest_year or default_earliest_year()
        self._first: Cell | None = None
        self._doubtful: Cell | None = None
        self._year_may_lead = options.dates is None
        self._steps = np.zeros((2, 2), int)
        """How often time goes forward and back: as it is read, and with the year first."""

    def add(self, block: Block, values: NDArray[np.float64]) -> None:
        """Takes a block's cells, and their `values` in seconds, with NaN where there is no date."""
        pairs = zip(block.cells, values.tolist(), strict=True)
        seconds = {cell: value for cell, value in pairs if not math.isnan(value)}
        order = cast(DateOrder, self._notation.setting)
        if not (short := [cell for cell in seconds if len(split_date(cell, order)[0]) == 2]):
            return
        self._first = self._first or block.first(short[0])
        oldest = min(short, key=seconds.__getitem__)
        limit = datetime(self._earliest_year + DOUBTFUL_YEARS, 1, 1, tzinfo=UTC).timestamp()
        if self._options.earliest_year is None and seconds[oldest] < limit:
            self._doubtful = self._doubtful or block.first(oldest)
        if self._year_may_lead:
            self._compare_orders([cell for cell in block.cells if cell in seconds], seconds)

    def guess(self) -> str | None:
        if self._first is None or self._options.earliest_year or self.problem():
            return None
        return (
            f"Years of two digits are taken to be from {self._earliest_year} to "
            f"{self._earliest_year + 99}. The option `earliest_year` changes that."
        )

    def problem(self) -> str | None:
        turns_as_read, turns_with_year_first = self._steps.min(axis=1)
        year_leads = self._year_may_lead and 2 * turns_with_year_first < turns_as_read
        if self._doubtful:
            return (
                f"In column {self._name!r}, {self._doubtful} could be in either of two centuries: "
                "set the option `earliest_year`, such as to 1900 or 2000."
            ) + (" If the year comes first, set `dates` to year_first." if year_leads else "")
        if year_leads:
            return (
                f"In column {self._name!r}, {self._first} could have the year first or last: set "
                f"the option `dates` to year_first or {self._notation.setting}."
            )
        return None

    def _compare_orders(self, cells: list[str], seconds: dict[str, float]) -> None:
        """Counts the steps in time. Rows mostly come in order, which a wrong reading jumbles."""
        try:
            rival = dates("year_first", self._earliest_year).parse_all(cells)
        except ValueError:
            self._year_may_lead = False
            return
        steps = np.diff([[seconds[cell] for cell in cells], rival.tolist()])
        self._steps += np.column_stack([(steps > 0).sum(axis=1), (steps < 0).sum(axis=1)])
