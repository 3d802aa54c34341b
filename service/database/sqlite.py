"""The database as a file in the home, for one machine.

It has a rollback journal, SQLite's default, and no write-ahead log. A log holds recent commits
outside the file, needs shared memory that network disks lack, and before SQLite 3.51.3 can lose
commits when several processes write. The price is that readers and a commit wait for each other.
"""

import os
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, OperationalError

LOCK_WAIT_SECONDS = 60
PRAGMAS = (
    # A commit is the deletion of the journal, which only EXTRA makes outlast a loss of power.
    "synchronous = EXTRA",
    # Otherwise a large write would shut readers out before its commit.
    "cache_spill = OFF",
    "foreign_keys = ON",
)


def engines(path: Path) -> tuple[Engine, Engine, Engine]:
    """Three engines: for reading, for writing, and for reading with no wait for a lock."""
    if not path.exists():
        path.touch(mode=0o600)
    reader = _engine(path, LOCK_WAIT_SECONDS)
    return reader, reader.execution_options(writing=True), _engine(path, 0)


def is_locked(error: DBAPIError | sqlite3.Error) -> bool:
    """Whether the failure is only that another connection holds the database."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _engine(path: Path, wait_seconds: float) -> Engine:
    opened = path.stat()
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # mode=rw makes no new file. Without an isolation level the driver leaves BEGIN to us.
        creator=lambda: sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=rw",
            uri=True,
            timeout=wait_seconds,
            isolation_level=None,
            check_same_thread=False,
        ),
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        _check_in_place(path, opened)
        # A deferred transaction that turns into a writer fails at once if another is writing.
        writing = connection.get_execution_options().get("writing")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


def _check_in_place(path: Path, opened: os.stat_result) -> None:
    """Refuses a file that was deleted or replaced, which an open connection would still read."""
    try:
        if os.path.samestat(path.stat(), opened):
            return
        change = "has been replaced"
    except OSError as error:
        change = f"is gone ({error.strerror})"
    raise OperationalError(None, None, OSError(f"{path} {change}: restart the server"))
