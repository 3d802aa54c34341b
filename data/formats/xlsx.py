"""Excel workbooks. A formula counts as the value that was saved with it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Reading, quoted
from bnode.data.formats.format import TableFormat
from bnode.data.formats.split_names import split_of
from bnode.data.formats.tables.grid import SAMPLE_ROWS, Sheet
from bnode.data.formats.tables.notations import UNSAVED_FORMULA, as_cell

DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, OSError, TypeError, ValueError)
WORKBOOK_PART, WORKBOOK_PART_BYTES = "xl/workbook.xml", 1 << 24


class Xlsx(TableFormat):
    name = "xlsx"
    options = ("sheet", *TableFormat.options)

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PK\x03\x04")  # Every other zip has been unpacked by now.

    def sheets(self, entry: Entry, reading: Reading, features: Sequence[str]) -> list[Sheet]:
        titles, decimal = _choose_sheets(entry, reading), reading.options.decimal or "."
        names = [f"{entry.name}, sheet {title}" for title in titles] if titles[1:] else [entry.name]
        return [
            Sheet(name, partial(_rows, entry, title, decimal), pads_rows=True)
            for name, title in zip(names, titles, strict=False)
        ]


def _choose_sheets(entry: Entry, reading: Reading) -> list[str]:
    with _opened(entry) as workbook:
        titles = [sheet.title for sheet in workbook.worksheets]
        visible = [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if (wanted := reading.options.sheet) is not None:
        if wanted not in titles:
            raise DataError(
                f"{entry.name} has no sheet {wanted!r:.60}: choose from {quoted(titles)}."
            )
        return [wanted]
    tables = [title for title in visible if _holds_table(entry, title)] or titles[:1]
    if len(tables) > 1 and not all(map(split_of, tables)):
        raise DataError(
            f"{entry.name} has tables on the sheets {quoted(tables)}: name one with the option "
            "`sheet`."
        )
    if len(titles) > len(tables):
        reading.guess(
            f"Of {entry.name}, {quoted(tables)} is read. The option `sheet` changes that."
        )
    return tables


def _holds_table(entry: Entry, title: str) -> bool:
    rows = islice(_rows(entry, title), SAMPLE_ROWS)
    return sum(sum(map(bool, cells)) > 1 for _, cells in rows) > 1


def _rows(entry: Entry, title: str, decimal: str = ".") -> Iterator[tuple[int, list[str]]]:
    """Each row's number, and its cells as text with this decimal mark."""
    # openpyxl gives either values or formulas. The second reading goes only as far as it must.
    formulas = enumerate(_cells(entry, title, formulas=True), start=1)
    placeholders = (None, 0) if _holds_zeros_for_formulas(entry, title) else (None,)
    for number, row in enumerate(_cells(entry, title), start=1):
        cells = [as_cell(cell.value, decimal) for cell in row]
        if any(doubtful := [_may_be_unsaved(cell, placeholders) for cell in row]):
            written = next(others for place, others in formulas if place == number)
            for position, cell in enumerate(written):
                if doubtful[position] and cell.data_type == "f":
                    cells[position] = UNSAVED_FORMULA + cell.coordinate
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


def _cells(entry: Entry, title: str, *, formulas: bool = False) -> Iterator[tuple[Any, ...]]:
    with _opened(entry, formulas=formulas) as workbook:
        sheet = workbook[title]
        sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the table.
        yield from sheet.iter_rows()


def _may_be_unsaved(cell: Any, placeholders: tuple[int | None, ...]) -> bool:
    """Whether the cell lacks a value. A formula that gave an empty text has the type of a text."""
    return isinstance(cell, ReadOnlyCell) and cell.data_type == "n" and cell.value in placeholders


def _holds_zeros_for_formulas(entry: Entry, title: str) -> bool:
    """Whether formulas were saved with 0 for Excel to recalculate, as XlsxWriter saves them."""
    if not _asks_for_recalculation(entry):
        return False
    rows = zip(_cells(entry, title), _cells(entry, title, formulas=True), strict=True)
    cells = (pair for row in islice(rows, SAMPLE_ROWS) for pair in zip(*row, strict=True))
    return not any(saved.value for saved, written in cells if written.data_type == "f")


def _asks_for_recalculation(entry: Entry) -> bool:
    """Reads the request from the XML, as openpyxl reports it for workbooks that lack it too."""
    with suppress(*DAMAGE), zipfile.ZipFile(entry.path) as file, file.open(WORKBOOK_PART) as part:
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', part.read(WORKBOOK_PART_BYTES)))
    return False


@contextmanager
def _opened(entry: Entry, *, formulas: bool = False) -> Iterator[Any]:
    # openpyxl warns of styles and extensions that it drops, none of which holds a value.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with entry.path.open("rb") as file:
            yield openpyxl.load_workbook(
                file, read_only=True, data_only=not formulas, keep_links=False
            )
    except DAMAGE as error:
        raise DataError(
            f"{entry.name} is not a whole Excel workbook ({error}): save it again as .xlsx or CSV."
        ) from None
