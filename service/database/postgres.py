"""The database as a PostgreSQL server, for several machines. Writers take turns, as on SQLite."""

import json
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg
from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Dialect,
    Engine,
    Integer,
    String,
    create_engine,
    event,
    make_url,
)
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGTypeCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.exc import ArgumentError

from bnode.service.settings import StartupError

WRITER_LOCK = int.from_bytes(b"bnod")
CONNECT_WAIT_SECONDS, RETRY_SECONDS = 600, 0.5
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
DRIVER = "postgresql+bnode"


def engines(url: str, silence_seconds: float, patient: bool) -> tuple[Engine, Engine]:
    """An engine for reading and one for writing, which share their connections.

    A writer whose client is silent for `silence_seconds` is ended by the next. If `patient`,
    connecting waits for a server that does not answer.
    """
    engine = create_engine(
        _parse(url),
        client_encoding="utf8",
        json_serializer=_to_json,
        json_deserializer=_from_json,
        pool_pre_ping=True,
        pool_size=10,
        max_overflow=-1,
    )
    event.listen(engine, "connect", _check_encoding)
    if patient:
        event.listen(engine, "do_connect", _connect_with_retries)
    reader = engine.execution_options(isolation_level="REPEATABLE READ")
    # A snapshot would date from before the wait, and miss what the last writer did.
    writer = engine.execution_options(isolation_level="READ COMMITTED")
    event.listen(writer, "begin", partial(_take_turn, silence_seconds))
    return reader, writer


def _parse(text: str) -> URL:
    """Parses the URL. No message quotes it, as any part of a malformed one may be the password."""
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
    return url.set(drivername=DRIVER, query={**NETWORK_DEFAULTS, **url.query})


def _take_turn(silence_seconds: float, connection: Connection) -> None:
    connection.exec_driver_sql(TAKE_TURN.format(lock=WRITER_LOCK, silence_seconds=silence_seconds))


def _check_encoding(connection: psycopg.Connection[Any], _record: object) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise StartupError(
            f"The database at BNODE_DATABASE_URL is in {encoding}, which cannot hold every name: "
            "make one with createdb --encoding UTF8 --template template0."
        )


def _connect_with_retries(
    dialect: Dialect, _record: object, arguments: list[Any], options: dict[str, Any]
) -> object:
    deadline, last_error = time.monotonic() + CONNECT_WAIT_SECONDS, None
    while True:
        try:
            return dialect.connect(*arguments, **options)
        except psycopg.OperationalError as error:
            if time.monotonic() > deadline:
                raise
            if last_error != (last_error := " ".join(str(error).split())):
                logger.warning("Waiting for the database: %s", last_error)
        time.sleep(RETRY_SECONDS)


class WideInteger(BigInteger):
    """An integer that is sent with no cast, so that the driver chooses a width that holds it."""

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], int | None]:
        """A sum of them comes back as a Decimal."""
        return lambda number: None if number is None else int(number)


class TextWithoutNul(String):
    render_bind_cast = True

    def bind_processor(self, dialect: Dialect) -> Callable[[str | None], str | None]:
        return lambda text: text and text.replace("\0", "\N{REPLACEMENT CHARACTER}")


class TypeCompiler(PGTypeCompiler):
    def visit_integer(self, type_: Integer, **_: object) -> str:
        return "BIGINT"


class TolerantDialect(PGDialect_psycopg):
    """Makes PostgreSQL take the values that SQLite does, so that one schema serves both.

    Left to itself it refuses an integer past 32 bits, and a NUL in text.
    """

    supports_statement_cache = True
    type_compiler_cls = TypeCompiler
    colspecs = {**PGDialect_psycopg.colspecs, Integer: WideInteger, String: TextWithoutNul}  # noqa: RUF012


registry.register(DRIVER.replace("+", "."), __name__, TolerantDialect.__name__)


def _to_json(document: object) -> str:
    """Stores a document that holds NaN or infinity as a JSON string, which no other one is."""
    try:
        return json.dumps(document, allow_nan=False)
    except ValueError:
        return json.dumps(json.dumps(document))


def _from_json(text: str | bytes) -> object:
    document = json.loads(text)
    return json.loads(document) if isinstance(document, str) else document
