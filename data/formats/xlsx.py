"""Excel workbooks."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

from bnode.data.arrays import DataError
from bnode.data.formats.xlsx_cells import opened, sheet_rows
from bnode.data.reading.context import Entry, Format, Reading, some
from bnode.data.reading.names import split_of
from bnode.data.reading.wanted import Unlabelled, Wanted
from bnode.data.tables.grid import SAMPLE_ROWS, Sheet
from bnode.data.tables.storing import TABLE_OPTIONS, store_table
from bnode.data.tables.unlabelled import read_rows
from bnode.data.uploads.description import Table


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
            sheets.append(Sheet(name, partial(sheet_rows, entry, title, decimal), pads_rows=True))
    return sheets


def _choose_sheets(entry: Entry, reading: Reading) -> list[str]:
    with opened(entry) as workbook:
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
    rows = islice(sheet_rows(entry, title), SAMPLE_ROWS)
    return sum(sum(map(bool, cells)) > 1 for _, cells in rows) > 1


# Every zip that is not a document has been unpacked by now.
XLSX = Format(
    "xlsx",
    lambda head: head.startswith(b"PK\x03\x04"),
    _read,
    _read_unlabelled,
    ("sheet", *TABLE_OPTIONS),
)
