"""A request for predictions from any kind of job: what it holds, its limits, and its refusal."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.files import Entry
from bnode.data.uploads.limits import Limit, LimitError
from bnode.data.uploads.options import Options
from bnode.posterior.export.contents import read_contents
from bnode.posterior.predict.selected import Choice, SelectedDraws
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.document import Document
from bnode.spec.section import FieldError

_IN_PARTS = "send the examples in several requests"

JSON_BYTES = Limit(64 << 20, "bytes", f"send an array as a .npy file, or {_IN_PARTS}")
JSON_COMPOUNDS = Limit(8_000_000, "lists, objects and texts", JSON_BYTES.fix)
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
# After this long, the pace shows whether the rest can be done in time.
PACE_SECONDS = 10


# The files of a request's scratch folder.
BODY_FILE = "body"
ANSWER_FILE = "answer.json"

ARRAY_TYPE = "application/x-npy"

Selected = TypeVar("Selected", bound=SelectedDraws[Any, Any])


class JobDraws(BaseModel):
    """The draws that a job has stored so far, with its resolved spec."""

    stored: StoredDraws
    spec: Document
    warnings: list[str]


class Files(BaseModel):
    """Files of inputs that came with a request, and how to read them."""

    entries: list[Entry]
    options: Options


class DrawsRequest(BaseModel):
    """What any request to a helper process about some draws holds."""

    draws: JobDraws | Path
    """A job's draws, or the path of a download."""
    choice: Choice
    catalog: Catalog
    seconds: float | None
    """How long the answer may take."""

    def read_spec(self) -> Document:
        """The resolved spec of the job that made the draws."""
        with _refusing_as_conflict():
            job = self.draws
            return (job if isinstance(job, JobDraws) else read_contents(job)).spec

    def select(self, draws_type: type[Selected]) -> Selected:
        """The chosen draws, as an instance of `draws_type`."""
        with _refusing_as_conflict():
            if isinstance(job := self.draws, JobDraws):
                return draws_type.of_job(job.stored, job.spec, job.warnings, self.choice)
            return draws_type.of_download(job, read_contents(job), self.choice)


class PredictionRequest(DrawsRequest):
    """All that a helper process needs to predict, apart from the files in its scratch folder."""

    files: Files | None
    """If there are no files, the inputs are in BODY_FILE."""
    level: float
    per_draw: bool


class PointwiseRequest(DrawsRequest):
    """Asks what each draw says of the observations that it was fitted to."""

    observations: int | None
    """How many of them to take. By default all, if that is affordable."""
    dataset_sha256: str | None
    """That of the data set when the job ran."""

    def check_dataset(self, sha256: str | None) -> None:
        if sha256 != self.dataset_sha256:
            raise DataError("The data set is no longer the one that the job ran on.")


class SimulationRequest(BaseModel):
    """All that a helper process needs to simulate a model from its priors."""

    body: str
    """The request's JSON: an object with the `spec`, beside the keys of the question."""
    catalog: Catalog
    level: float
    per_draw: bool
    seconds: float | None

    def read_spec(self) -> Any:
        """The spec as it was sent, not yet checked in any way."""
        return json.loads(self.body)["spec"]

    def read_question(self) -> Document:
        return {key: value for key, value in json.loads(self.body).items() if key != "spec"}


Question = PredictionRequest | PointwiseRequest | SimulationRequest


class Refusal(BaseModel):
    status: HTTPStatus
    message: str
    field: str | None = None


class RefusedError(Exception):
    """A prediction that is not made, with the HTTP status that tells why."""

    def __init__(self, status: HTTPStatus, message: str, field: str | None = None) -> None:
        super().__init__(message)
        # A message may quote users' text, in which JSON can spell half a surrogate pair.
        text = message[:4000].encode(errors="backslashreplace").decode()
        self.refusal = Refusal(status=status, message=text, field=field)


def watch_pace(seconds: float | None, draws: int, advice: str) -> Callable[[float], None]:
    """Makes a callback that takes the share of the work done, and refuses work that is too slow.

    Such work would keep other requests waiting, only to be stopped after `seconds`.
    """
    started = time.monotonic()

    def progress(share: float) -> None:
        elapsed = time.monotonic() - started
        if seconds and elapsed >= PACE_SECONDS and (expected := elapsed / share) > 1.5 * seconds:
            raise RefusedError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"With {draws:,} draws this would take about {expected:,.0f} s, and the limit is "
                f"{seconds:g} s: {advice}, or select fewer draws with thin.",
            )

    return progress


@contextmanager
def blaming(field: str, *, or_its_key: bool = False) -> Iterator[None]:
    """Refuses the request for an error in reading its `field`, or the key that the error names."""
    try:
        yield
    except LimitError as error:
        raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error)) from None
    except (DataError, FieldError) as error:
        key = error.key if or_its_key and isinstance(error, FieldError) else None
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, str(error), key or field) from None


@contextmanager
def _refusing_as_conflict() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise RefusedError(HTTPStatus.CONFLICT, str(error)) from None
