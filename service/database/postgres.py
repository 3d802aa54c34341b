"""The database as a PostgreSQL server, for several machines. Writers take turns, as on SQLite."""

import logging
import time
from functools import partial
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Dialect, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from bnode.service.database import postgres_dialect
from bnode.service.settings import StartupError

WRITER_LOCK = int.from_bytes(b"bnod")
PATIENCE_SECONDS, RETRY_SECONDS = 600, 0.5
# Left to the system, a connection to a machine that has vanished would hang for hours.
NETWORK_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}

# A writer that waits ends a holder whose client has gone silent. PostgreSQL's own
# idle_in_transaction_session_timeout would miss one that froze in the middle of a message.
TAKE_TURN = """
DO $$
DECLARE usual_timeout text := current_setting('lock_timeout');
BEGIN
    SET LOCAL lock_timeout = '1s';
    LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock({lock});
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_stat_clear_snapshot();
            PERFORM pg_terminate_backend(pid)
            FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND objid = {lock} AND granted
                AND datname = current_database() AND wait_event_type = 'Client'
                AND state_change < clock_timestamp() - interval '{silence_seconds} seconds';
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', usual_timeout, true);
END $$
"""

logger = logging.getLogger(__name__)


def engines(url: str, silence_seconds: float, patient: bool) -> tuple[Engine, Engine]:
    """One for reading and one for writing, on the same connections."""
    engine = create_engine(
        _parse(url),
        client_encoding="utf8",
        json_serializer=postgres_dialect.to_json,
        json_deserializer=postgres_dialect.from_json,
        pool_pre_ping=True,
        pool_size=10,
        max_overflow=-1,
    )
    event.listen(engine, "connect", _check_encoding)
    if patient:
        event.listen(engine, "do_connect", _connect_patiently)
    reader = engine.execution_options(isolation_level="REPEATABLE READ")
    # A snapshot would date from before the wait, and miss what the last writer did.
    writer = engine.execution_options(isolation_level="READ COMMITTED")
    event.listen(writer, "begin", partial(_take_turn, silence_seconds))
    return reader, writer


def _parse(text: str) -> URL:
    """No message quotes it, because in a malformed URL any part may be the password."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    schemes = "postgresql", "postgres", "postgresql+psycopg"
    if url is None or url.drivername not in schemes or text.count("@") > 1:
        raise StartupError(
            "BNODE_DATABASE_URL should read postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
            "any @ in the password written as %40. For SQLite, leave it unset."
        )
    return url.set(drivername=postgres_dialect.DRIVER, query={**NETWORK_DEFAULTS, **url.query})


def _take_turn(silence_seconds: float, connection: Connection) -> None:
    connection.exec_driver_sql(TAKE_TURN.format(lock=WRITER_LOCK, silence_seconds=silence_seconds))


def _check_encoding(connection: psycopg.Connection[Any], _record: object) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise StartupError(
            f"The database at BNODE_DATABASE_URL is in {encoding}, which cannot hold every name: "
            "make one with createdb --encoding UTF8 --template template0."
        )


def _connect_patiently(
    dialect: Dialect, _record: object, arguments: list[Any], options: dict[str, Any]
) -> object:
    deadline, complaint = time.monotonic() + PATIENCE_SECONDS, None
    while True:
        try:
            return dialect.connect(*arguments, **options)
        except psycopg.OperationalError as error:
            if time.monotonic() > deadline:
                raise
            if complaint != (complaint := " ".join(str(error).split())):
                logger.warning("Waiting for the database: %s", complaint)
        time.sleep(RETRY_SECONDS)
