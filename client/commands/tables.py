"""Prints predictions as a table: padded for a terminal, or as CSV."""

import csv
import math
import sys
from typing import Any

from rich.cells import cell_len

from bnode.posterior.predict.band_rows import BAND_FIELDS
from bnode.service.redaction import printable

Columns = dict[str, list[Any]]

VALUE_FIELDS = ("mean", "lower", "upper", "deviation", "model_deviation")
TEXT_FIELDS = ("example", "label", "time", "name", "band")
# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")
LEAST_DIGITS, MOST_DIGITS = 7, 15


def print_padded(columns: Columns) -> None:
    """Pads the cells itself, as rich takes a minute over a large data set, and cuts them."""
    padded, digits = [], _digits(columns)
    for title, values in columns.items():
        cells = [title, *(_format_cell(title, value, digits) for value in values)]
        width, is_text = max(map(cell_len, cells)), title in TEXT_FIELDS
        gaps = (" " * (width - cell_len(cell)) for cell in cells)
        padded.append([c + gap if is_text else gap + c for c, gap in zip(cells, gaps, strict=True)])
    for row in zip(*padded, strict=True):
        print("  ".join(row))


def print_csv(columns: Columns) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    writer.writerows(map(_escape_formula, row) for row in zip(*columns.values(), strict=True))


def _digits(columns: Columns) -> int:
    """Enough significant digits to show a tenth of each interval, however far from zero it is."""
    ratios = (
        abs(upper) / (upper - lower)
        for title in columns
        if title.startswith("lower")
        for lower, upper in zip(
            columns[title], columns[title.replace("lower", "upper")], strict=True
        )
        if None not in (lower, upper) and -math.inf < lower < upper < math.inf
    )
    needed = math.ceil(math.log10(max(1, max(ratios, default=1)))) + 2
    return min(MOST_DIGITS, max(LEAST_DIGITS, needed))


def _format_cell(title: str, value: Any, digits: int) -> str:
    if title in TEXT_FIELDS:
        return printable(str(value))
    if value is None:
        return "n/a"
    return format(value, f".{digits}g" if title.startswith(VALUE_FIELDS + BAND_FIELDS) else ".3f")


def _escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
