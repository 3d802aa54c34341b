"""The rectangle of data among a sheet's rows, without its titles, comments, totals and notes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from bnode.data.arrays import DataError
from bnode.data.files import Reading, quoted
from bnode.data.formats.tables.header import (
    COMMENT_STARTS,
    Row,
    find_header,
    typed_cells,
    value_columns,
)
from bnode.data.formats.tables.notations import MISSING, is_value, may_be_value
from bnode.data.uploads.limits import COLUMNS

SAMPLE_ROWS = 200
MAX_FOOTER = 20
TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average|median):?", re.IGNORECASE)
BRACKETED_UNIT = re.compile(r"(\(\D.*\)|\[.*\]|-)?")
# Such as mg, °C, 1/s or 10^9/L, and unlike the measurements 5 cm and <0.5.
BARE_UNIT = re.compile(r"([^\d<>≤≥~.+-]|1 ?/|10+\b).{0,24}")


@dataclass(frozen=True)
class Sheet:
    """A source of rows of text: a CSV file, or one sheet of a workbook."""

    name: str
    rows: Callable[[], Iterable[tuple[int, list[str]]]]
    """Each row's number and cells. A table is read more than once."""
    pads_rows: bool = False
    """Whether a short row merely ends in empty cells, and is not cut short."""
    hints_decimal_comma: bool = False
    """Whether it was saved as in countries that write a decimal comma."""
    names: Sequence[str] | None = None
    """The columns' names, if the file keeps them apart from the rows. Every row is then data."""


class Grid:
    """A sheet's column names and its rows of data."""

    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self.sheet, self._reading = sheet, reading
        self.first_gap: str | None = None
        """Once all `rows` are read: the first that is at an odd distance from the one before."""
        stated = [unicodedata.normalize("NFC", " ".join(it.split())) for it in sheet.names or ()]
        self.names = self._find_table() if sheet.names is None else stated
        """The name of each column, which is empty if the header gives none."""

    def _find_table(self) -> list[str]:
        """Finds the header and where the data starts. Gives the columns' names."""
        sheet, reading, number = self.sheet, self._reading, self._reading.options.header
        rows = (row for row in filled_rows(sheet, reading) if row.number >= (number or 0))
        sample = list(islice(rows, SAMPLE_ROWS))
        if not sample or (number and sample[0].number != number):
            where = f"in row {number}, which the option `header` names" if number else "at all"
            raise DataError(f"{sheet.name} has no cells {where}: check the file.")
        if number is None:
            self._header, self._start = find_header(sample)
            self._explain_header(sample)
        else:
            self._header, self._start = sample[0] if number else None, number + 1
        body = [row for row in sample if row.number >= self._start]
        names = self._name_columns(body)
        width, comments = len(names), reading.options.comments
        self._classifier = RowClassifier(sheet.name, self._header, body, width, comments)
        self._typed = value_columns([row for row in body if len(row.cells) == width])
        return names

    def rows(self) -> Iterator[Row]:
        """The rows of data, each with one cell for each name."""
        before, is_bare = 0, self.sheet.names is not None
        spacing = int(is_bare)
        for row in filled_rows(self.sheet, self._reading) if is_bare else self._data_rows():
            # Some programs write an empty line after every row.
            spacing = spacing or (before and min(2, row.number - before))
            if before and row.number - before != spacing and not self.first_gap:
                self.first_gap = f"row {row.number} of {self.sheet.name}"
            before = row.number
            yield row

    def _data_rows(self) -> Iterator[Row]:
        left_out: dict[str, list[int]] = {}
        footer: dict[str, Row] = {}  # By label. They are data after all, if more data follows.
        in_data: set[str] = set()
        for row in filled_rows(self.sheet, self._reading):
            if row.number < self._start:
                continue
            if kind := self._classifier.kind(row):
                left_out.setdefault(kind, []).append(row.number)
                continue
            label = _footer_label(row) if len(self.names) > 1 or self._typed else None
            # A label that recurs is that of a class, even if it is "total" or "average".
            if label and label not in footer and label not in in_data and len(footer) < MAX_FOOTER:
                footer[label] = row
                continue
            if footer:
                yield from map(self._fit, footer.values())
                in_data.update(filter(TOTAL.fullmatch, footer))
                footer.clear()
            yield self._fit(row)
        if footer:
            left_out["totals or notes below the table"] = [row.number for row in footer.values()]
        for kind, numbers in left_out.items():
            self._reading.guess(f"Rows of {self.sheet.name} left out as {kind}: {quoted(numbers)}.")

    def _explain_header(self, sample: list[Row]) -> None:
        name, top = self.sheet.name, self._header.number if self._header else self._start
        if above := [row.number for row in sample if row.number < top]:
            self._reading.guess(f"Rows of {name} left out as titles or comments: {quoted(above)}.")
        found = f"No row of {name} is taken to name the columns."
        if self._header:
            names = quoted(self._header.cells, 3)
            found = f"Row {top} of {name} is taken to name the columns: {names}."
        self._reading.guess(f"{found} The option `header` changes that.")

    def _name_columns(self, body: list[Row]) -> list[str]:
        lengths = Counter(len(row.cells) for row in [r for r in body if not r.is_marked] or body)
        usual = max(lengths, key=lengths.__getitem__, default=0)
        if self._header is None:
            return [""] * (max(lengths, default=0) if self.sheet.pads_rows else usual)
        names = [" ".join(cell.split()) for cell in self._header.cells]
        if self.sheet.pads_rows:
            return names + [""] * (max(lengths, default=0) - len(names))
        full = [row.cells for row in body if len(row.cells) == usual]
        if usual == len(names) + 1 and any(cells[-1] for cells in full) and _has_row_names(full):
            self._reading.guess(
                f"The header of {self.sheet.name} is one name short, so the first column is "
                "taken for row names, as R writes them."
            )
            return ["", *names]
        while len(names) > usual and not names[-1]:
            names.pop()
        return names

    def _fit(self, row: Row) -> Row:
        width, count = len(self.names), len(row.cells)
        if count == width:
            return row
        if any(row.cells[width:]) and self._ends_in_note(row):
            self._reading.guess(f"Notes beside the table in {self.sheet.name} are left out.")
        elif any(row.cells[width:]) or (count < width and not self.sheet.pads_rows):
            cause = "is cut short" if count < width else "has a separator in an unquoted cell"
            raise DataError(
                f"Row {row.number} of {self.sheet.name} has {count} cells where the table has "
                f"{width}. Perhaps it {cause}: fix it, or leave it out with the option `skip`."
            )
        return Row(row.number, (row.cells + [""] * width)[:width])

    def _ends_in_note(self, row: Row) -> bool:
        """Whether a long row's further cells are a note, and not pushed there by a separator."""
        last = len(self.names) - 1
        in_place = last in self._typed and may_be_value(row.cells[last])
        return (self.sheet.pads_rows or in_place) and not any(map(is_value, row.cells[last + 1 :]))


def filled_rows(sheet: Sheet, reading: Reading) -> Iterator[Row]:
    """The rows that are neither blank nor in the option `skip`, with their cells trimmed."""
    skipped = set(reading.options.skip)
    for number, cells in sheet.rows():
        COLUMNS.check(len(cells), sheet.name)
        if not "".join(cells).isascii():
            cells = [unicodedata.normalize("NFC", c).strip("\ufeff\u200b") for c in cells]
        cells = list(map(str.strip, cells))
        if any(cells) and number not in skipped:
            yield Row(number, cells)


def _has_row_names(rows: list[list[str]]) -> bool:
    """Whether rows start with names. Numbers must rise, as a decimal comma also adds a cell."""
    names = [cells[0] for cells in rows]
    if all(name.isdecimal() and len(name) < 20 for name in names):
        return all(0 < int(before) < int(after) for before, after in pairwise(names))
    return len(set(names)) == len(names) and not any(map(is_value, names))


def _footer_label(row: Row) -> str | None:
    """The first text of a row that may be a total or a note."""
    label = next(filter(None, row.cells))
    is_note = " " in label and row.filled == 1 and not is_value(label)
    return label if is_note or TOTAL.fullmatch(label) else None


class RowClassifier:
    """Tells the rows below a header that are not data: comments, units, notes and repeats."""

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
        """What kind of row this is, in the plural for a message. None for a row of data."""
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
        units = [cell for cell in typed_cells(row, self._typed) if cell not in MISSING]
        if not units or any(may_be_value(u) or not BARE_UNIT.fullmatch(u) for u in units):
            return False
        # A row that names an example, and has one word in place of a number, is data gone wrong.
        texts = {(p, cell) for p, cell in enumerate(row.cells) if cell not in MISSING}
        texts = {(position, cell) for position, cell in texts if position not in self._typed}
        recur = any(texts.intersection(enumerate(other.cells)) for other in below)
        return not texts or (len(units) > 1 and not recur)

    def _is_comment(self, row: Row) -> bool:
        """Whether a row that starts like a comment is one. A cell such as `# 2` starts so too."""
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
