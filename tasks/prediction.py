"""What the predictor is asked, and how it declines. Both sides of the pipe know this much."""

from http import HTTPStatus
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bnode.data.catalog import Catalog
from bnode.data.files import Entry
from bnode.data.uploads.limits import Limit
from bnode.data.uploads.options import Options
from bnode.posterior.predict.selected import Choice
from bnode.posterior.storage.stored_draws import StoredDraws

_IN_PARTS = "send the examples in several requests"

JSON_BYTES = Limit(64 << 20, "bytes", f"send an array as a .npy file, or {_IN_PARTS}")
JSON_COMPOUNDS = Limit(8_000_000, "lists, objects and texts", JSON_BYTES.mend)
FORECAST_VALUES = Limit(500_000, "values", "ask for at most 10,000 times or points in one request")
FILE_BYTES = Limit(512 << 20, "bytes", f"upload it as a data set, or {_IN_PARTS}")
UNPACKED_BYTES = Limit(2 << 30, "unpacked bytes", _IN_PARTS)
EXAMPLES = Limit(100_000, "examples", f"choose a smaller split, or {_IN_PARTS}")
INPUT_VALUES = Limit(1 << 27, "input values", _IN_PARTS)
ANSWER_NUMBERS = Limit(
    5_000_000, "numbers", "send fewer examples or, with per_draw, select fewer draws with thin"
)
SECONDS = 900
WAITING_REQUESTS = 32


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


class PredictionRequest(BaseModel):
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
