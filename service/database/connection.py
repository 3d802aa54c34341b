"""Transactions on the database, which the servers and their workers share."""

import importlib.util
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session, sessionmaker

from bnode.service.database import sqlite
from bnode.service.settings import Settings, StartupError


class LockedError(RuntimeError):
    """A SQLite database cannot be read at this moment, because a writer is committing."""


class Database:
    """The SQLite or PostgreSQL database that the settings name."""

    def __init__(self, settings: Settings, *, patient: bool = False) -> None:
        """With `patient`, it waits for a PostgreSQL that does not answer, rather than fail."""
        self._readers_turn: AbstractContextManager[object] = nullcontext()
        if settings.database_url is None:
            reader, writer, prompt_reader = sqlite.engines(settings.database_file)
            # The threads of a process share one lock on the file. If their reads overlapped without
            # a pause, it would never be released, and no worker could commit.
            self._readers_turn = threading.RLock()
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
            prompt_reader = reader
        self._engines = reader, prompt_reader
        self._read = sessionmaker(reader, expire_on_commit=False).begin
        self._read_promptly = sessionmaker(prompt_reader, expire_on_commit=False).begin
        self.writing = sessionmaker(writer, expire_on_commit=False).begin
        """Opens a session that is the only writer until it commits."""

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Opens a session on a snapshot. On SQLite, commits wait for it, so keep it short."""
        with self._readers_turn, self._read() as session:
            yield session

    @contextmanager
    def reading_at_once(self) -> Iterator[Session]:
        """Opens a session for a small read. Raises a LockedError rather than wait for a commit."""
        try:
            with self._read_promptly() as session:
                yield session
        except OperationalError as error:
            if sqlite.is_locked(error):
                raise LockedError from error
            raise

    def close(self) -> None:
        for engine in self._engines:
            engine.dispose()


def explain_failure(settings: Settings, error: DBAPIError) -> str:
    """A message for the operator about a database that cannot be opened."""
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
    """The time by the database's clock, which every server and worker shares."""
    if session.get_bind().dialect.name == "sqlite":
        return time.time()
    clock = session.connection().exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())")
    return float(clock.scalar_one())
