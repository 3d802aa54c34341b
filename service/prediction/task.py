"""What the predictor is asked, and how it declines. Both sides of the pipe know this much."""

from http import HTTPStatus
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bnode.data.catalog import Catalog
from bnode.data.reading.context import Entry
from bnode.data.uploads.options import Options
from bnode.posterior.ensemble import Choice
from bnode.posterior.stored_draws import StoredDraws

# The files of a task's scratch folder.
TASK_FILE = "task.json"
BODY_FILE = "body"
ANSWER_FILE = "answer.json"

ARRAY_TYPE = "application/x-npy"


class JobDraws(BaseModel):
    stored: StoredDraws
    spec: dict[str, Any]
    warnings: list[str]


class Files(BaseModel):
    entries: list[Entry]
    options: Options


class Task(BaseModel):
    draws: JobDraws | Path
    """A path is that of a download."""
    choice: Choice
    files: Files | None
    """If there are none, the inputs are in BODY_FILE."""
    catalog: Catalog
    level: float
    per_draw: bool
    seconds: float | None
    """How long it may take."""


class Refusal(BaseModel):
    status: HTTPStatus
    message: str
    field: str | None = None


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str, field: str | None = None) -> None:
        super().__init__(message)
        # A message may quote users' text, in which JSON can spell half a surrogate pair.
        text = message[:4000].encode(errors="backslashreplace").decode()
        self.refusal = Refusal(status=status, message=text, field=field)
