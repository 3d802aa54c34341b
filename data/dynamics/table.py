"""The table that a dynamics job names, in memory."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.catalog import BUILT_IN, Catalog
from bnode.data.dynamics.simulated import PREFIX, SYSTEMS, simulate
from bnode.data.uploads.description import CELLS_FILE, Column, Description, Table
from bnode.data.uploads.roles import no_such
from bnode.data.uploads.view import stored_array
from bnode.spec.section import FieldError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

MAX_ROWS, MAX_CELLS = 200_000, 10_000_000


@dataclass(frozen=True)
class SeriesTable:
    columns: dict[str, Column]
    cells: dict[str, Floats]
    """The cells of each column, as an upload stores them."""
    sha256: str | None = None

    @classmethod
    def of_numbers(cls, cells: dict[str, Floats]) -> "SeriesTable":
        return cls({name: Column(name=name, type="number") for name in cells}, cells)

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def take(self, rows: Mask) -> "SeriesTable":
        return replace(self, cells={name: cells[rows] for name, cells in self.cells.items()})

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


def open_table(catalog: Catalog, name: str) -> SeriesTable:
    """The uploaded or simulated table of this name, read whole."""
    if name.startswith(PREFIX):
        if (system := SYSTEMS.get(name.removeprefix(PREFIX))) is None:
            raise no_such("data set", name, [PREFIX + each for each in SYSTEMS], "data.dataset")
        return SeriesTable.of_numbers(simulate(system))
    folder = None if name in BUILT_IN else catalog.uploads.find(name)
    if folder is None and name not in BUILT_IN:
        raise DataError(catalog.explain_unknown(name))
    description = Description.read(folder) if folder else None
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
    return SeriesTable(
        columns, dict(zip(columns, stored.T, strict=True)), description.submission.sha256
    )
