"""Keeps secrets out of what is logged or shown, and control codes from being obeyed."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO
from urllib.parse import unquote

HIDDEN = "***"
TOKEN_PREFIX = "bnode_"
KEY_VARIABLES = (
    "BNODE_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "PGPASSWORD",
    "RAY_AUTH_TOKEN",
)
URL_VARIABLES = ("BNODE_URL", "BNODE_DATABASE_URL", "BNODE_STORE_URL", "BNODE_RAY_ADDRESS")
# Hiding a password such as `bnode` wherever that word appears would give it away.
SHORTEST_HIDDEN_ANYWHERE = 8

_PASSWORD = re.compile(r"(://[^\s:/@]*:)(\S{1,1000})(?=@)")
_PARAMETER = re.compile(r"([?&][\w-]*(?:password|secret|token|key)[\w-]*=)([^\s&'\"]+)", re.I)
_NAMED_TOKEN = re.compile(f"{TOKEN_PREFIX}[0-9a-f]{{32,}}")
# Control codes, marks that reorder or break a line, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def redact(text: str) -> str:
    """Replaces the environment's secrets, named tokens and passwords in URLs with `***`."""
    for secret in sorted(_environment_secrets(), key=len, reverse=True):
        if len(secret) >= SHORTEST_HIDDEN_ANYWHERE:
            text = text.replace(secret, HIDDEN)
    for pattern in (_PASSWORD, _PARAMETER):
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return _NAMED_TOKEN.sub(HIDDEN, text)


def printable(text: str) -> str:
    """Spells out line breaks and other control codes, which a terminal would otherwise obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Spells out control codes as `printable` does, but keeps line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def filter_stderr(*filters: Callable[[str], str]) -> None:
    """Passes standard error through the filters, and with it all logs, warnings and tracebacks."""
    sys.stderr = _FilteredStream(sys.stderr, filters)


def filter_output(*filters: Callable[[str], str]) -> None:
    """Filters standard output as well as standard error, for a process that logs both."""
    filter_stderr(*filters)
    sys.stdout = _FilteredStream(sys.stdout, filters)


class _FilteredStream:
    def __init__(self, stream: TextIO, filters: tuple[Callable[[str], str], ...]) -> None:
        self._stream, self._filters = stream, filters

    def write(self, text: str) -> int:
        shown = text
        for change in self._filters:
            shown = change(shown)
        self._stream.write(shown)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _environment_secrets() -> Iterator[str]:
    for name in KEY_VARIABLES:
        yield os.environ.get(name, "").strip()
    for name in URL_VARIABLES:
        for pattern in (_PASSWORD, _PARAMETER):
            for _, secret in pattern.findall(os.environ.get(name, "")):
                yield from (secret, unquote(secret))
