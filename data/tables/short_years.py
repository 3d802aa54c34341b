"""What dates with years of two digits leave open: the century, and which end holds the year."""

from datetime import UTC, datetime
from typing import cast

import numpy as np

from bnode.data.tables.dates import default_earliest_year, split_date
from bnode.data.tables.notations import Notation, dates
from bnode.data.tables.profile import Block, Cell
from bnode.data.uploads.options import DateOrder, Options

# A year this close after the present one may as well be planned as be nearly a century old.
DOUBTFUL_YEARS = 10


class ShortYears:
    """Watches one column of dates as it is read."""

    def __init__(self, name: str, notation: Notation, options: Options) -> None:
        self._name, self._notation, self._options = name, notation, options
        self._earliest_year = options.earliest_year or default_earliest_year()
        self._first: Cell | None = None
        self._doubtful: Cell | None = None
        self._year_may_lead = options.dates is None
        self._steps = np.zeros((2, 2), int)
        """How often time goes forward and back: as it is read, and with the year first."""

    def add(self, block: Block, seconds: dict[str, float]) -> None:
        """`seconds` has the value of each cell that holds a date."""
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
        """Rows mostly come in order of time, which the wrong reading would jumble."""
        try:
            rival = dates("year_first", self._earliest_year).parse_all(cells)
        except ValueError:
            self._year_may_lead = False
            return
        steps = np.diff([[seconds[cell] for cell in cells], rival])
        self._steps += np.column_stack([(steps > 0).sum(axis=1), (steps < 0).sum(axis=1)])
