"""Finds the row that names a table's columns, below any titles and comments."""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

from bnode.data.formats.tables.notations import MISSING, is_value, may_be_value
from bnode.data.uploads.roles import TARGET_NAMES

COMMENT_STARTS = ("# ", "##", "// ")


class Row(NamedTuple):
    number: int
    """The row's number as an editor or a spreadsheet shows it."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_marked(self) -> bool:
        """Whether it starts like a comment. `#1` may be data, and `#` a column's name."""
        first = self.cells[0]
        if not first.startswith(("#", "//", "%", "```")):
            return False
        return self.filled == 1 or first.startswith(COMMENT_STARTS)


def find_header(sample: Sequence[Row]) -> tuple[Row | None, int]:
    """The header, if there is one, and the number of the first row that may be data.

    `sample` is the first rows of a sheet that are not blank.
    """
    rows = [row for row in sample if not row.is_marked] or list(sample)
    columns = _columns([row for row in rows[len(rows) // 2 :] if row.filled > 1] or rows)
    typed = _typed_positions(columns)
    # A title fills a cell or two. A header may lack a name, such as that of the row names.
    most = max(row.filled for row in rows)
    least = min(most, max(2, len(columns) // 2 + 1 if typed else len(columns) - 1))
    first, *rest = dropwhile(lambda row: row.filled < least, rows)

    above = [first, *takewhile(lambda row: not _is_data(row, typed), rest)] if typed else [first]
    named = [row for row in above if not all(map(may_be_value, typed_cells(row, typed)))]
    widest = max(named or [first], key=lambda row: row.filled + (not row.cells[0]))
    if _is_data(first, typed) and (widest is first or any(map(is_value, widest.cells))):
        has_header, widest = _names_columns(first, rest, typed), first
    else:
        has_header = not _recurs(widest, rest, typed)
    if has_header:
        return widest, widest.number + 1
    # In a first column of text, rows such as `# 2` may be data.
    marked = (row for row in sample if row.is_marked and 0 not in typed and _is_data(row, typed))
    if (start := next(marked, first).number) < first.number:
        return None, start
    # numpy.savetxt writes its header as a comment.
    for row in sample:
        if row.is_marked and row.number == first.number - 1 and row.filled == len(columns):
            return Row(row.number, [row.cells[0].lstrip("#/% "), *row.cells[1:]]), first.number
    return None, first.number


def value_columns(rows: Sequence[Row]) -> list[int]:
    """The positions at which the rows mostly hold numbers, dates or truth values."""
    return _typed_positions(_columns(rows))


def _typed_positions(columns: dict[int, list[str]]) -> list[int]:
    return [position for position, cells in columns.items() if _mostly_values(cells[:20])]


def _columns(rows: Sequence[Row]) -> dict[int, list[str]]:
    """The cells that are not missing, by position."""
    columns: dict[int, list[str]] = {}
    for row in rows:
        for position, cell in enumerate(row.cells):
            if cell not in MISSING:
                columns.setdefault(position, []).append(cell)
    return columns


def _mostly_values(cells: Sequence[str]) -> bool:
    return 2 * sum(map(may_be_value, cells)) > len(cells)


def typed_cells(row: Row, typed: list[int]) -> list[str]:
    return [row.cells[position] for position in typed if position < len(row.cells)]


def _is_data(row: Row, typed: list[int]) -> bool:
    cells = typed_cells(row, typed)
    return any(map(is_value, cells)) and all(map(may_be_value, cells))


def _recurs(row: Row, rest: list[Row], typed: list[int]) -> bool:
    """Whether a row with text where a header has it is data still, since its texts come again."""
    below = _columns([other for other in rest if other.cells != row.cells])
    texts = [(p, cell) for p, cell in enumerate(row.cells) if cell and p not in typed]
    could_be_data = not typed or any(map(is_value, row.cells))
    return could_be_data and bool(texts) and all(cell in below.get(p, ()) for p, cell in texts)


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
