"""The database as a file in the home, for one machine.

It has a rollback journal, SQLite's default, and no write-ahead log. A log holds recent commits
outside the file, needs shared memory that network disks lack, and before SQLite 3.51.3 can lose
commits when several processes write. The price is that readers and a commit wait for each other.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, OperationalError

from bnode.service.database.tables import MetricChunk
from bnode.service.settings import StartupError

LOCK_WAIT_SECONDS = 60
PRAGMAS = (
    # A commit is the deletion of the journal, which only EXTRA makes outlast a loss of power.
    "synchronous = EXTRA",
    # Otherwise a large write would shut readers out before its commit.
    "cache_spill = OFF",
    "foreign_keys = ON",
)
# Workers cannot commit during the check. So in a larger file it leaves out the metrics, its bulk.
CHECKED_WHOLE_BYTES = 256 << 20
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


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
        creator=lambda: _connect(path, "rw", wait_seconds),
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


def is_missing(path: Path) -> bool:
    """Whether the file is absent or empty. SQLite takes either for a new database."""
    return not path.exists() or not path.stat().st_size


def prepare(path: Path) -> None:
    """Refuses a damaged file, unchanged. Folds a write-ahead log into a sound one."""
    if is_missing(path):
        return
    log = path.with_name(f"{path.name}-wal")
    has_log = not is_missing(log)
    try:
        # Closing a connection that may write would fold the log in, even another file's log.
        if damage := _find_damage(path, "ro" if has_log else "rw"):
            fix = "Restore it from a backup, or move it away."
            if has_log:
                fix += f" If it is a backup already, move {log.name} away, which is the old file's."
            raise StartupError(
                f"The database {path} is damaged ({damage:.200}). {fix} Then `bnode recover` "
                "brings back the jobs that it lacks."
            )
        with closing(_connect(path, "rw")) as connection:
            connection.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        fix = "stop the other servers and workers of this home"
        raise StartupError(
            f"Cannot open {path} ({error}): {fix if is_locked(error) else 'check the disk'}."
        ) from None


def _find_damage(path: Path, mode: str) -> str | None:
    try:
        with closing(_connect(path, mode)) as connection:
            scopes = ["1"]  # A number checks everything, and stops after so many findings.
            if path.stat().st_size > CHECKED_WHOLE_BYTES:
                query = "SELECT quote(name) FROM sqlite_master WHERE type = 'table' AND name != ?"
                scopes = [
                    name for (name,) in connection.execute(query, [MetricChunk.__tablename__])
                ]
            for scope in scopes:
                (finding,), *_ = connection.execute(f"PRAGMA integrity_check({scope})")
                if finding != "ok":
                    return " ".join(finding.split())
    except sqlite3.DatabaseError as error:
        if not error.sqlite_errorname.startswith(DAMAGE):
            raise
        return str(error)
    return None


def _connect(path: Path, mode: str, wait_seconds: float = LOCK_WAIT_SECONDS) -> sqlite3.Connection:
    # Neither ro nor rw makes a new file. Without an isolation level the driver leaves BEGIN to us.
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(
        uri, uri=True, timeout=wait_seconds, isolation_level=None, check_same_thread=False
    )
