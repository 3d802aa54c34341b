"""The table that a dynamics job names, in memory: an upload, or the simulated data of a preset."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.catalog import BUILT_IN, Catalog
from bnode.data.uploads.description import CELLS_FILE, Column, Table
from bnode.data.uploads.roles import no_such
from bnode.data.uploads.view import stored_array
from bnode.spec.section import FieldError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

PREFIX = "simulated/"
"""Starts the name of a simulated table. No upload can have such a name."""
MAX_ROWS, MAX_CELLS = 200_000, 10_000_000


@dataclass(frozen=True)
class SeriesTable:
    columns: dict[str, Column]
    cells: dict[str, Floats]
    """The cells of each column, as an upload stores them."""
    sha256: str | None = None
    first_gap: str | None = None
    """As in the upload's `Table`."""

    @classmethod
    def of_numbers(cls, cells: dict[str, Floats]) -> "SeriesTable":
        return cls({name: Column(name=name, type="number") for name in cells}, cells)

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def take(self, rows: Mask) -> "SeriesTable":
        return replace(self, cells={name: cells[rows] for name, cells in self.cells.items()})

    def without(self, column: str) -> "SeriesTable":
        columns = {name: each for name, each in self.columns.items() if name != column}
        return replace(self, columns=columns, cells={name: self.cells[name] for name in columns})

    def column(self, name: str, key: str) -> Column:
        """The column of this name. Raises a FieldError for `key` if it is absent or unreadable."""
        if name not in self.columns:
            raise no_such("column", name, list(self.columns), key)
        self.columns[name].check_readable(key)
        return self.columns[name]

    def labels(self, column: Column, key: str) -> tuple[list[str], NDArray[np.intp]]:
        """The distinct cells as text, in their order in the file, and each row's place in that.

        A row with no cell gets −1.
        """
        if column.type == "date" or (column.type == "text" and column.values is None):
            raise FieldError(key, f"Column {column.name!r} holds dates or ids: name another.")
        cells, places = self.cells[column.name], dict[float, int]()
        rows = [-1 if cell != cell else places.setdefault(cell, len(places)) for cell in cells]
        if column.values:
            return [column.values[int(cell)] for cell in places], np.array(rows)
        return list(map(as_label, places)), np.array(rows)


def as_label(name: float | str) -> str:
    """The name of a series or a variable as text, with 3.0 as "3"."""
    return name if isinstance(name, str) else f"{name:.15g}"


def subject(series: str) -> str:
    """A series, as the subject of a sentence."""
    return f"Series {series!r}" if series else "The table"


def open_table(catalog: Catalog, name: str) -> SeriesTable:
    """The uploaded or simulated table of this name, read whole."""
    if name.startswith(PREFIX):
        if (system := SYSTEMS.get(name.removeprefix(PREFIX))) is None:
            raise no_such("data set", name, [PREFIX + each for each in SYSTEMS], "data.dataset")
        return SeriesTable.of_numbers(simulate(system))
    folder, description = (None, None) if name in BUILT_IN else catalog.find_upload(name)
    if not (folder and description and isinstance(table := description.contents, Table)):
        raise DataError(f"{name} is not a table: upload a CSV or xlsx file with a column of times.")
    if len(table.splits) > 1:
        raise DataError(
            f"{name} came as several tables: upload them as one, and hold a part out with "
            "data.validation."
        )
    rows = table.splits["train"]
    if rows > MAX_ROWS or rows * len(table.columns) > MAX_CELLS:
        raise DataError(
            f"{name} has {rows:,} rows of {len(table.columns):,} cells, and a dynamics job takes "
            f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells: upload a part, or averages."
        )
    columns = {column.name: column for column in table.columns}
    stored = stored_array(folder / CELLS_FILE).read(0, 0, rows)
    cells = dict(zip(columns, stored.T, strict=True))
    return SeriesTable(columns, cells, description.submission.sha256, table.first_gap)


@dataclass(frozen=True)
class KnownSystem:
    """A system of two ODEs, observed at even times with normal noise."""

    rates: Callable[[float, float], tuple[float, float]]
    initial: tuple[float, float]
    end: float
    rows: int
    noise: float

    def path(self, times: Floats) -> Floats:
        """The states at these times, without noise, shaped [state, time]."""
        from scipy.integrate import solve_ivp  # Slow to import, and only a preset needs it.

        solution = solve_ivp(
            lambda _, state: self.rates(*state),
            (0, self.end),
            self.initial,
            method="DOP853",
            t_eval=times,
            rtol=1e-11,
            atol=1e-11,
        )
        return np.asarray(solution.y)


SYSTEMS = {
    "spiral": KnownSystem(
        lambda x, y: (-0.1 * x**3 - 2 * y**3, 2 * x**3 - 0.1 * y**3),
        initial=(2, 0),
        end=1.2,
        rows=49,
        noise=0.1,
    ),
    "lotka-volterra": KnownSystem(
        lambda x, y: (1.5 * x - x * y, -3 * y + x * y), initial=(1, 1), end=4.5, rows=46, noise=0.2
    ),
}


def simulate(system: KnownSystem, seed: int = 0) -> dict[str, Floats]:
    """The columns of a table, rounded so that no release of SciPy changes a cell."""
    times = np.linspace(0, system.end, system.rows).round(6)
    # This generator's stream is promised never to change, and a stored job may be resumed.
    noise = np.random.RandomState(seed).normal(0, system.noise, (2, system.rows))
    x, y = (system.path(times) + noise).round(3)
    return {"time": times, "x": x, "y": y}
