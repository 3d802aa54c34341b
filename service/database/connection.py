"""Transactions on the database, which the server and its workers share."""

import sqlite3
import time
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.orm import Session, sessionmaker

LOCK_WAIT_SECONDS = 60


class Database:
    def __init__(self, path: Path) -> None:
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # Without an isolation level the driver leaves BEGIN to `_begin`.
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "begin", _begin)
        writer = self._engine.execution_options(writing=True)
        self.reading = sessionmaker(self._engine, expire_on_commit=False).begin
        """Opens a session on a snapshot. It waits for no writer."""
        self.writing = sessionmaker(writer, expire_on_commit=False).begin
        """Opens a session that is the only writer until it commits."""

    def close(self) -> None:
        self._engine.dispose()


def now(session: Session) -> float:
    """By the one clock that every server and worker shares. SQLite's is this machine's."""
    return time.time()


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A deferred transaction that turns into a writer fails at once if another wrote meanwhile.
    writing = connection.get_execution_options().get("writing")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
