"""Excel workbooks. A formula counts as the value that was saved with it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import openpyxl

from bnode.data.arrays import DataError
from bnode.data.reading.context import Entry, Format, Reading, some
from bnode.data.reading.names import split_of
from bnode.data.reading.wanted import Unlabelled, Wanted
from bnode.data.tables.grid import SAMPLE_ROWS, Sheet
from bnode.data.tables.storing import TABLE_OPTIONS, store_table
from bnode.data.tables.unlabelled import read_rows
from bnode.data.uploads.description import Table

DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, OSError, TypeError, ValueError)


def _read(entries: Sequence[Entry], reading: Reading) -> Table:
    return store_table(_sheets(entries, reading), reading)


def _read_unlabelled(entries: Sequence[Entry], reading: Reading, wanted: Wanted) -> Unlabelled:
    return read_rows(_sheets(entries, reading), reading, wanted)


def _sheets(entries: Sequence[Entry], reading: Reading) -> list[Sheet]:
    sheets, decimal = [], reading.options.decimal or "."
    for entry in entries:
        titles = _choose_sheets(entry, reading)
        for title in titles:
            name = entry.name if len(titles) == 1 else f"{entry.name}, sheet {title}"
            sheets.append(Sheet(name, partial(_rows, entry, title, decimal), pads_rows=True))
    return sheets


def _choose_sheets(entry: Entry, reading: Reading) -> list[str]:
    with _opened(entry) as workbook:
        titles = [sheet.title for sheet in workbook.worksheets]
        visible = [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if (wanted := reading.options.sheet) is not None:
        if wanted not in titles:
            raise DataError(
                f"{entry.name} has no sheet {wanted!r:.60}: choose from {some(titles)}."
            )
        return [wanted]
    tables = [title for title in visible if _holds_table(entry, title)] or titles[:1]
    if len(tables) > 1 and not all(map(split_of, tables)):
        raise DataError(
            f"{entry.name} has tables on the sheets {some(tables)}: name one with the option "
            "`sheet`."
        )
    if len(titles) > len(tables):
        reading.guess(f"Of {entry.name}, {some(tables)} is read. The option `sheet` changes that.")
    return tables


def _holds_table(entry: Entry, title: str) -> bool:
    rows = islice(_rows(entry, title), SAMPLE_ROWS)
    return sum(sum(map(bool, cells)) > 1 for _, cells in rows) > 1


def _rows(entry: Entry, title: str, decimal: str = ".") -> Iterator[tuple[int, list[str]]]:
    with _opened(entry) as workbook:
        sheet = workbook[title]
        sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the table.
        for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
            cells = [_text(value, decimal) for value in values]
            while cells and not cells[-1]:
                cells.pop()
            yield number, cells


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        # A fourth decimal keeps 1.234 from looking like a thousand with a separator.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value).removesuffix(".0")).replace(
            ".", decimal
        )
    return "" if value is None else str(value)


@contextmanager
def _opened(entry: Entry) -> Iterator[Any]:
    # openpyxl warns of styles and extensions that it drops, none of which holds a value.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with entry.path.open("rb") as file:
            yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    except DAMAGE as error:
        raise DataError(
            f"{entry.name} is not a whole Excel workbook ({error}): save it again as .xlsx or CSV."
        ) from None


# Every zip that is not a document has been unpacked by now.
XLSX = Format(
    "xlsx",
    lambda head: head.startswith(b"PK\x03\x04"),
    _read,
    _read_unlabelled,
    ("sheet", *TABLE_OPTIONS),
)
