"""CSV, TSV and their relatives."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from bnode.data.arrays import CHUNK_BYTES, DataError
from bnode.data.reading.context import Entry, Format, Reading
from bnode.data.reading.wanted import Unlabelled, Wanted, usual_columns
from bnode.data.tables.grid import SAMPLE_ROWS, Sheet
from bnode.data.tables.storing import TABLE_OPTIONS, store_table
from bnode.data.tables.unlabelled import read_rows
from bnode.data.uploads.description import Table
from bnode.data.uploads.limits import COLUMNS

# The mark of UTF-32 starts with that of UTF-16.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# In order of preference: commas may be decimal marks, and spaces part of any text.
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
MAX_LINE_CHARACTERS = 1 << 24


def _recognises(head: bytes) -> bool:
    text = head.decode(_evident_encoding(head) or "latin-1", errors="ignore")
    return len(re.findall(r"[\x00-\x08\x0e-\x19]", text)) <= len(text) // 50


def _read(entries: Sequence[Entry], reading: Reading) -> Table:
    return store_table([_sheet(entry, reading) for entry in entries], reading)


def _read_unlabelled(entries: Sequence[Entry], reading: Reading, wanted: Wanted) -> Unlabelled:
    return read_rows([_sheet(e, reading, wanted.input_names) for e in entries], reading, wanted)


def _sheet(entry: Entry, reading: Reading, features: Sequence[str] | None = None) -> Sheet:
    encoding = _encoding(entry, reading)
    separator: str | None = reading.options.separator
    if separator is None and features and len(lone := usual_columns(features)) == 1:
        # Below the name of one column alone, a comma or a space is part of a cell.
        separator = "tab" if next(_lines(entry, encoding), "").strip() in lone else None
    if separator is None:
        separator = _guess_separator(_sample(_lines(entry, encoding)))
        reading.guess(
            f"The separator in {entry.name} is taken to be {separator!r}. The option `separator` "
            "changes that."
        )
    character = SEPARATORS[separator]
    return Sheet(
        entry.name,
        lambda: _narrow(_rows(_lines(entry, encoding), character, entry.name), entry.name),
        hints_decimal_comma=character == ";",
    )


def _evident_encoding(head: bytes) -> str | None:
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if not head.startswith(tuple(MARKS)) and high_bytes.count(0) > 0.4 * len(head):
            return name
    return next((name for mark, name in MARKS.items() if head.startswith(mark)), None)


def _encoding(entry: Entry, reading: Reading) -> str:
    known = reading.options.encoding or _evident_encoding(entry.head())
    for encoding in [known] if known else ["utf-8", "cp1252"]:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise DataError(f"Unknown `encoding` {known!r:.60}: try utf-8 or cp1252.") from None
        if (line := _first_undecodable_line(entry, encoding)) is None:
            if encoding == "cp1252" and not known:
                reading.guess(
                    f"{entry.name} is not UTF-8, and is read as Windows-1252. If its names look "
                    "wrong, set the option `encoding`."
                )
            return encoding
    raise DataError(
        f"Row {line} of {entry.name} is not {known or 'UTF-8 or Windows-1252'} text: save the "
        "file as UTF-8, or set the option `encoding`."
    )


def _first_undecodable_line(entry: Entry, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with entry.path.open("rb") as file:
        try:
            while chunk := file.read(CHUNK_BYTES):
                line += decoder.decode(chunk).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object.count(b"\n", 0, error.start)
        except UnicodeError:
            return line
    return None


def _lines(entry: Entry, encoding: str) -> Iterator[str]:
    with entry.path.open(encoding=encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
                fault = "holds a NUL character" if "\0" in line else "is over 16 MB long"
                raise DataError(f"Row {number} of {entry.name} {fault}: export the table again.")
            yield line.lstrip("\ufeff").rstrip("\x1a")  # DOS ends a file with Ctrl-Z.


def _sample(lines: Iterable[str]) -> list[str]:
    """The first lines, and fewer of them if they are vast."""
    sample, characters = [], 0
    for line in islice(lines, SAMPLE_ROWS):
        sample.append(line)
        if (characters := characters + len(line)) > MAX_LINE_CHARACTERS:
            break
    return sample


def _narrow(rows: Iterable[tuple[int, list[str]]], name: str) -> Iterator[tuple[int, list[str]]]:
    """Refuses a row of too many cells before the next is read."""
    for number, cells in rows:
        COLUMNS.check(len(cells), name)
        yield number, cells


def _guess_separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""
    if lines and (hint := EXCEL_HINT.fullmatch(lines[0])):
        return next((name for name, c in SEPARATORS.items() if c == hint[1]), ",")
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    scores = {}
    for name, character in SEPARATORS.items():
        widths: Counter[int] = Counter()
        with suppress(DataError):  # The wrong separator, or the sample's end, can break a quote.
            widths.update(len(cells) for _, cells in _rows(lines, character, "") if len(cells) > 1)
        scores[name] = max(widths.values(), default=0)
    scores["space"] //= 2
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _rows(lines: Iterable[str], separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    # Strict, since a stray quote would otherwise swallow the rows that follow it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if separator == " " and cells[:1] == ["#"]:  # That space is the comment's own.
                cells[:2] = [" ".join(cells[:2])]
            if number > 1 or not EXCEL_HINT.fullmatch(separator.join(cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Row {number} of {name} has a quote that does not end with its cell ({error}): close "
            'it, and write a quote within a quoted cell as "".'
        ) from None


DELIMITED = Format(
    "csv", _recognises, _read, _read_unlabelled, ("encoding", "separator", *TABLE_OPTIONS)
)
