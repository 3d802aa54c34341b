"""What is done to the SQLite file before a server trusts it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from bnode.service.database.sqlite import LOCK_WAIT_SECONDS, is_locked
from bnode.service.database.tables import MetricChunk
from bnode.service.settings import StartupError

# Workers cannot commit during the check. So in a larger file it leaves out the metrics, its bulk.
CHECKED_WHOLE_BYTES = 256 << 20
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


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
            raise StartupError(_explain_damage(path, damage, log if has_log else None))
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


def _explain_damage(path: Path, damage: str, log: Path | None) -> str:
    fix = "Restore it from a backup, or move it away."
    if log:
        fix += f" If it is a backup already, move {log.name} away, which is the old file's."
    return (
        f"The database {path} is damaged ({damage:.200}). {fix} Then `bnode recover` brings back "
        "the jobs that it lacks."
    )


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
