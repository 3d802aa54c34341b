"""The rows of a comparison, in Markdown. Each ratio is to the first row's time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

COLUMNS = ("", "side", "ms", "least to most", "ratio", "calls", "error", "")


class Row(NamedTuple):
    side: str
    seconds: Sequence[float]
    calls: float | None = None
    error: float | None = None
    note: str = ""


def print_header() -> None:
    print("|", " | ".join(COLUMNS), "|", f"\n{'|---' * len(COLUMNS)}|")


def print_rows(name: str, rows: Iterable[Row]) -> None:
    first = None
    for row in rows:
        least, median, most = 1000 * np.quantile(row.seconds, [0, 0.5, 1])
        cells = (
            "" if first else name,
            row.side,
            _figure(median),
            f"{_figure(least)} to {_figure(most)}",
            _figure(median / (first := first or median)),
            "" if row.calls is None else f"{row.calls:.0f}",
            "" if row.error is None else f"{row.error:.0e}",
            row.note,
        )
        print("|", " | ".join(cells), "|", flush=True)


def _figure(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
