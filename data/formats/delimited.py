"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Reading
from bnode.data.formats.format import TableFormat
from bnode.data.formats.tables.grid import SAMPLE_ROWS, Sheet
from bnode.data.prediction_inputs import usual_columns
from bnode.data.text import detect_encoding

# In order of preference: commas may be decimal marks, and spaces part of any text.
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
MAX_LINE_CHARACTERS = 1 << 24
ENCODING_SAMPLE_BYTES = 1 << 16


class Delimited(TableFormat):
    name = "csv"
    options = ("encoding", "separator", *TableFormat.options)

    def recognises(self, head: bytes) -> bool:
        return detect_encoding(head) is not None

    def sheets(self, entry: Entry, reading: Reading, features: Sequence[str]) -> list[Sheet]:
        lines = partial(_lines, entry, _encoding(entry, reading))
        separator: str | None = reading.options.separator
        if separator is None and len(lone := usual_columns(features)) == 1:
            # Below the name of one column alone, a comma or a space is part of a cell.
            separator = "tab" if next(lines(), "").strip() in lone else None
        if separator is None:
            separator = _guess_separator(_sample(lines()))
            reading.guess(
                f"The separator in {entry.name} is taken to be {separator!r}. The option "
                "`separator` changes that."
            )
        character, name = SEPARATORS[separator], entry.name
        hint = character == ";"
        return [Sheet(name, lambda: _rows(lines(), character, name), hints_decimal_comma=hint)]


def _encoding(entry: Entry, reading: Reading) -> str:
    encoding = reading.options.encoding or detect_encoding(_encoding_sample(entry))
    if encoding is None:
        raise DataError(f"{entry.name} holds NUL or other control characters: export it again.")
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise DataError(f"Unknown `encoding` {encoding!r:.60}: try utf-8 or cp1252.") from None
    if encoding == "cp1252" and not reading.options.encoding:
        reading.guess(
            f"{entry.name} is not UTF-8, and is read as Windows-1252. If its names look wrong, "
            "set the option `encoding`."
        )
    return encoding


def _encoding_sample(entry: Entry) -> bytes:
    """The first part of a file that has more than ASCII. The file may not fit in memory."""
    with entry.path.open("rb") as file:
        parts = iter(partial(file.read, ENCODING_SAMPLE_BYTES), b"")
        first = next((part for part in parts if not part.isascii()), None)
        # The next part completes a character that the end of this one may have cut.
        return first + next(parts, b"") if first else entry.head()


def _lines(entry: Entry, encoding: str) -> Iterator[str]:
    number = 0
    with entry.path.open(encoding=encoding) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
                    fault = "holds a NUL character" if "\0" in line else "is over 16 MB long"
                    raise DataError(
                        f"Row {number} of {entry.name} {fault}: export the table again."
                    )
                yield line.lstrip("\ufeff").rstrip("\x1a")  # DOS ends a file with Ctrl-Z.
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # It is met in a buffer of many lines.
                number += error.object.count(b"\n", 0, error.start)
            raise DataError(
                f"Row {number + 1} of {entry.name} is not {encoding} text: save the file as UTF-8, "
                "or set the option `encoding`."
            ) from None


def _sample(lines: Iterable[str]) -> list[str]:
    """The first lines, and fewer of them if they are vast."""
    sample, characters = [], 0
    for line in islice(lines, SAMPLE_ROWS):
        sample.append(line)
        if (characters := characters + len(line)) > MAX_LINE_CHARACTERS:
            break
    return sample


def _guess_separator(lines: list[str]) -> str:
    """The name of the separator that cuts the most lines into the same number of cells."""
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
    """The number of the line that each row starts in, and the row's cells."""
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
