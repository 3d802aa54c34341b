"""Transactions on the database, which the servers and their workers share."""

import importlib.util
import time

from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from bnode.service.database import sqlite
from bnode.service.settings import Settings, StartupError


class Database:
    def __init__(self, settings: Settings, *, patient: bool = False) -> None:
        """A patient one waits for a PostgreSQL that does not answer, and another fails at once."""
        if settings.database_url is None:
            reader, writer = sqlite.engines(settings.database_file)
        elif importlib.util.find_spec("psycopg") is None:
            raise StartupError(
                "BNODE_DATABASE_URL needs bnode's postgres extra: run pip install '.[postgres]' "
                "in bnode's folder."
            )
        else:
            from bnode.service.database import postgres  # It imports the extra.

            # Half, so that the writers whom a frozen one holds up are not taken for lost.
            silence_seconds = settings.heartbeat_seconds / 2
            reader, writer = postgres.engines(settings.database_url, silence_seconds, patient)
        self._engine = reader
        self.reading = sessionmaker(reader, expire_on_commit=False).begin
        """Opens a session on a snapshot. It waits for no writer."""
        self.writing = sessionmaker(writer, expire_on_commit=False).begin
        """Opens a session that is the only writer until it commits."""

    def close(self) -> None:
        self._engine.dispose()


def explain_failure(settings: Settings, error: DBAPIError) -> str:
    cause = " ".join(str(error.orig).split())
    if settings.database_url:
        return (
            f"Cannot use the database at BNODE_DATABASE_URL ({cause}): check the URL, that "
            "PostgreSQL runs, and that the user owns the database."
        )
    return (
        f"Cannot open {settings.database_file} ({cause}): check the disk, or restore the file "
        "from a backup."
    )


def now(session: Session) -> float:
    """By the one clock that every server and worker shares. SQLite's is this machine's."""
    if session.get_bind().dialect.name == "sqlite":
        return time.time()
    clock = session.connection().exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())")
    return float(clock.scalar_one())
