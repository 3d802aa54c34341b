"""Finds the row that names a table's columns, below any titles and comments."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from bnode.data.tables.notations import MISSING, is_value
from bnode.data.uploads.roles import TARGET_NAMES


class Row(NamedTuple):
    number: int
    """As an editor or a spreadsheet shows it."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_comment(self) -> bool:
        """`#1` and `#ff0000` may be data, and `#` alone a column's name."""
        first = self.cells[0]
        marked = first.startswith(("#", "//", "%", "```")) and self.filled == 1
        return marked or first.startswith(("# ", "##", "// "))


def find_header(sample: Sequence[Row]) -> tuple[Row | None, int]:
    """The header among the first rows that are not blank, and the number of the row to start at."""
    rows = [row for row in sample if not row.is_comment] or sample
    body = [row for row in rows[len(rows) // 2 :] if row.filled > 1] or rows
    columns: dict[int, list[str]] = {}
    for row in body:
        for position, cell in enumerate(row.cells):
            if cell.lower() not in MISSING:
                columns.setdefault(position, []).append(cell)
    typed = [
        p for p, cells in columns.items() if 2 * sum(map(is_value, cells[:20])) > len(cells[:20])
    ]
    # One name may be absent: that of the row names.
    least = max(min(2, len(columns)), len(columns) - 1)

    first = next((row for row in rows if typed and _is_data(row, typed, len(columns))), None)
    above = [row for row in rows if first is None or row.number < first.number]
    widest = max(above, key=lambda row: row.filled, default=None)
    if first is None:
        widest = next((row for row in rows if row.filled >= least), rows[0])
    if widest and (first is None or widest.filled >= min(least, max(2, len(columns) // 2 + 1))):
        return widest, widest.number + 1
    assert first is not None
    if _names_columns(first, [row for row in rows if row.number > first.number], typed):
        return first, first.number + 1
    # numpy.savetxt writes its header as a comment.
    for row in sample:
        if row.is_comment and row.number == first.number - 1 and row.filled == len(columns):
            return Row(row.number, [row.cells[0].lstrip("#/% "), *row.cells[1:]]), first.number
    return None, first.number


def _is_data(row: Row, typed: list[int], width: int) -> bool:
    cells = [row.cells[p] for p in typed if p < len(row.cells)]
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(present) and 2 * row.filled >= min(width + 1, 4) and all(map(is_value, present))


def _names_columns(first: Row, rest: list[Row], typed: list[int]) -> bool:
    """Whether a row with numbers above numbers is a header still: of years, say, or 0, 1, 2."""
    for position, cell in enumerate(first.cells):
        below = Counter(row.cells[position] for row in rest if position < len(row.cells))
        if position not in typed and cell and cell not in below:
            repeats = len(rest) >= 10 and min(below.values(), default=0) >= 3
            if repeats or cell.lower() in (*TARGET_NAMES, "id", "name"):
                return True
    return _counts_up(first, typed) and not any(_counts_up(row, typed) for row in rest)


def _counts_up(row: Row, typed: list[int]) -> bool:
    cells = [cell for p in sorted(typed) if p < len(row.cells) and (cell := row.cells[p])]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return steps == {1} and (cells[0] == "0" or len(cells) > 3)
