"""Makes PostgreSQL take the values that SQLite does, so that one schema serves both.

Left to itself it refuses an integer past 32 bits, a NUL in text, and NaN or infinity in JSON.
"""

import json
from collections.abc import Callable
from typing import Any

from sqlalchemy import BigInteger, Dialect, Integer, String
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGTypeCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

DRIVER = "postgresql+bnode"


class WideInteger(BigInteger):
    """Sent with no cast, so that the driver chooses a width that holds it."""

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
    supports_statement_cache = True
    type_compiler_cls = TypeCompiler
    colspecs = {**PGDialect_psycopg.colspecs, Integer: WideInteger, String: TextWithoutNul}  # noqa: RUF012


registry.register(DRIVER.replace("+", "."), __name__, TolerantDialect.__name__)


def to_json(document: object) -> str:
    """One that strict JSON cannot hold is stored as a string, which no document is otherwise."""
    try:
        return json.dumps(document, allow_nan=False)
    except ValueError:
        return json.dumps(json.dumps(document))


def from_json(text: str | bytes) -> object:
    document = json.loads(text)
    return json.loads(document) if isinstance(document, str) else document
