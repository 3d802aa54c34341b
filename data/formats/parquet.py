"""Parquet files. Their columns have names and types, so no row can be a title or a total."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Reading
from bnode.data.formats.format import Entries, TableFormat
from bnode.data.formats.tables.grid import Sheet
from bnode.data.formats.tables.notations import as_cell
from bnode.data.uploads.description import Table
from bnode.data.uploads.limits import COLUMNS

BATCH_CELLS = 100_000


class Parquet(TableFormat):
    name = "parquet"
    options = ("decimal", "skip", "missing")

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PAR1\x15")

    def sheets(self, entry: Entry, reading: Reading, features: Sequence[str]) -> list[Sheet]:
        with _opened(entry) as file:
            COLUMNS.check(len(file.schema_arrow), entry.name)
            # A file of a few bytes can stand for any number of rows.
            reading.check_room(8 * file.metadata.num_rows * len(file.schema_arrow), entry.name)
            names = [name for name, _ in _columns(file.schema_arrow, entry)]
        return [
            Sheet(entry.name, partial(_rows, entry, reading.options.decimal or "."), names=names)
        ]

    def store(self, entries: Entries, reading: Reading) -> Table:
        """A column of categories holds text, even if those are spelt like numbers."""
        import pyarrow as pa

        with _opened(entries[0]) as file:
            coded = (field for field in file.schema_arrow if pa.types.is_dictionary(field.type))
            types = {
                " ".join(field.name.split()): "text" for field in coded if field.name[:2] != "__"
            }
        options = reading.options.model_copy(update={"types": types | reading.options.types})
        return super().store(entries, replace(reading, options=options))


def _columns(schema: Any, entry: Entry) -> list[tuple[str, int | range]]:
    """Each column's name, and its place in the schema. An index from pandas comes first.

    One that only counts is stored as a range, and is left out unless it has a name.
    """
    for field in schema:
        if field.type.num_fields or "binary" in str(field.type):
            raise DataError(
                f"Column {field.name!r} of {entry.name} holds {field.type!s:.60}, and a cell can "
                "hold only a number, a date or a text: drop that column, or spread it over several."
            )
    indices = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges: list[tuple[str, int | range]] = [
        (str(each["name"]), range(each["start"], each["stop"], each["step"]))
        for each in indices
        if isinstance(each, dict) and each["name"] is not None
    ]
    stored = sorted(enumerate(schema.names), key=lambda column: column[1] not in indices)
    return ranges + [(name * (not name.startswith("__index_level_")), at) for at, name in stored]


def _rows(entry: Entry, decimal: str) -> Iterator[tuple[int, list[str]]]:
    with _opened(entry) as file:
        columns, done = _columns(file.schema_arrow, entry), 0
        for batch in file.iter_batches(
            max(1, BATCH_CELLS // max(1, len(columns))), use_threads=False
        ):
            values = (
                at[done : done + len(batch)] if isinstance(at, range) else batch[at].to_pylist()
                for _, at in columns
            )
            for row in zip(*values, strict=True):
                done += 1
                yield done, [as_cell(value, decimal) for value in row]


@contextmanager
def _opened(entry: Entry) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet  # Slow to import, and no other format needs it.

    try:
        with parquet.ParquetFile(entry.path) as file:
            yield file
    except DataError:
        raise
    except (ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"{entry.name} is not a whole Parquet file ({error!s:.200}): save it again."
        ) from None
