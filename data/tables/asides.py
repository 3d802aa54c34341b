"""Tells the rows below a header that are not data: comments, units, notes and repeated headers."""

import re
from collections.abc import Sequence

from bnode.data.arrays import DataError
from bnode.data.tables.header import COMMENT_STARTS, Row, typed_cells, value_columns
from bnode.data.tables.notations import MISSING, is_value, may_be_value

BRACKETED_UNIT = re.compile(r"(\(\D.*\)|\[.*\]|-)?")
# Such as mg, °C, 1/s or 10^9/L, and unlike the measurements 5 cm and <0.5.
BARE_UNIT = re.compile(r"([^\d<>≤≥~.+-]|1 ?/|10+\b).{0,24}")


class Asides:
    def __init__(
        self, sheet: str, header: Row | None, body: Sequence[Row], width: int, comments: bool | None
    ) -> None:
        """`body` is the first rows below the header, and `comments` the option of that name."""
        self._sheet, self._header, self._width, self._comments = sheet, header, width, comments
        plain = [row for row in body if not row.is_marked]
        self._typed = value_columns(plain[1:] or plain or body)
        """The positions of the columns that are not text."""
        self._first_cells = {row.cells[0] for row in plain}
        has_units = header and plain and self._holds_units(plain[0], plain[1:])
        self._units = plain[0].cells if has_units else None

    def kind(self, row: Row) -> str | None:
        """What the row is, in the plural. None for data."""
        if row.is_marked and self._is_comment(row):
            return "comments"
        if self._header is None:
            return None
        if row.cells == self._header.cells and not all(map(is_value, row.cells)):
            return "repeats of the header"
        if row.cells == self._units:
            return "units"
        if not row.cells[0] and self._is_beside_table(row, self._header):
            return "notes beside the table"
        return None

    def _holds_units(self, row: Row, below: Sequence[Row]) -> bool:
        if all(map(BRACKETED_UNIT.fullmatch, row.cells)):
            return True
        units = [cell for cell in typed_cells(row, self._typed) if cell.lower() not in MISSING]
        if not units or any(may_be_value(u) or not BARE_UNIT.fullmatch(u) for u in units):
            return False
        # A row that names an example, and has one word in place of a number, is data gone wrong.
        texts = {(p, cell) for p, cell in enumerate(row.cells) if cell.lower() not in MISSING}
        texts = {(position, cell) for position, cell in texts if position not in self._typed}
        recur = any(texts.intersection(enumerate(other.cells)) for other in below)
        return not texts or (len(units) > 1 and not recur)

    def _is_comment(self, row: Row) -> bool:
        """For a row that starts like one. A cell of text may start so too, as `# 2` does."""
        first, others = row.cells[0], typed_cells(row, [p for p in self._typed if p])
        if self._width == 1 and 0 not in self._typed and not first.startswith(COMMENT_STARTS):
            return False
        fits = min(2, self._width) <= row.filled and not any(row.cells[self._width :])
        if not fits or (any(self._typed) and not any(map(is_value, others))):
            return True
        if self._comments is not None:
            return self._comments
        unmarked = first.lstrip("#/ ")
        if 0 in self._typed or unmarked in self._first_cells:  # A row that was commented out.
            return True
        if unmarked[:1].isdigit():
            return False
        raise DataError(
            f"Row {row.number} of {self._sheet} starts with {first!r:.60}, and could be a comment "
            "or data: set the option `comments` to true or false."
        )

    def _is_beside_table(self, row: Row, header: Row) -> bool:
        """Whether it is a text alone, in a column that has no name."""
        named = any(cell and name for cell, name in zip(row.cells, header.cells, strict=False))
        return not named and not any(map(is_value, row.cells))
