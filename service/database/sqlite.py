"""The database as a file in the home, for one machine."""

import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event

LOCK_WAIT_SECONDS = 60


def engines(path: Path) -> tuple[Engine, Engine]:
    """One for reading and one for writing, on the same connections."""
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # Without an isolation level the driver leaves BEGIN to `_begin`.
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
        max_overflow=-1,
    )
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    return engine, engine.execution_options(writing=True)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A deferred transaction that turns into a writer fails at once if another wrote meanwhile.
    writing = connection.get_execution_options().get("writing")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
