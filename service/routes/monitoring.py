"""Following a job: its events, its log, its report, and the examples that the report names."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Sequence
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from bnode.data.arrays import DataError
from bnode.posterior.report.schema import Divergence
from bnode.posterior.storage.manifest import DrawLayout
from bnode.service.database import jobs
from bnode.service.database.tables import FINISHED, Event, State
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.service.routes.access import Credential, access_of
from bnode.service.routes.arguments import Indices, Parameters
from bnode.service.routes.context import TheJob, TheService, hold_stream, read_chunks
from bnode.tasks.registry import task_of
from bnode.tasks.views import Results

EVENT_POLL_SECONDS = 0.2
_REPORTED_COLUMNS = ("id", "name", "state", "draws", "divergences", "warnings", "environment")
DRAW = "bnode.service.thumbnails:draw_thumbnails"
MAX_IMAGES = 100
MAX_READERS = 4
DRAW_SECONDS = 120

_readers = threading.BoundedSemaphore(MAX_READERS)

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])
logger = logging.getLogger(__name__)


@router.get("/events", response_class=EventSourceResponse, dependencies=[Depends(hold_stream)])
async def stream_events(
    service: TheService,
    job: TheJob,
    credential: Credential,
    last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """`state`, `warning` and `progress` events. The stream ends when the job does."""
    while not service.stopping.is_set() and await access_of(service, credential):
        events, finished = await service.look_up(partial(_poll, job.id, last_event_id))
        for event in events:
            last_event_id = event.id
            yield ServerSentEvent(id=str(event.id), event=event.kind, data=event.data)
        if finished:
            return
        await asyncio.sleep(EVENT_POLL_SECONDS)


@router.get("/logs", response_class=StreamingResponse)
def read_log(service: TheService, job: TheJob) -> StreamingResponse:
    """All that the job's worker has printed so far."""
    path = service.settings.log_file(job.id)
    chunks = read_chunks(path.open("rb")) if path.exists() else ()
    return StreamingResponse(chunks, media_type="text/plain")


def _poll(job_id: str, after: int, session: Session) -> tuple[Sequence[Event], bool]:
    state = jobs.state_of(session, job_id)
    return jobs.events_after(session, job_id, after), state is None or state in FINISHED


class Report(Results):
    """A job's state and warnings, with what was worked out from its draws."""

    id: str
    name: str
    state: State
    draws: int
    final: bool
    """True once the job has succeeded. An extended job keeps that report until its next."""
    divergences: list[Divergence]
    warnings: list[str]
    environment: dict[str, Any] | None


@router.get("/report")
def read_report(job: TheJob) -> Report:
    """Scores of the ensemble of draws, diagnostics and a verdict: null until the first refresh."""
    stored = job.evaluation or {}
    return Report.model_validate(
        dict(task_of(job.spec).read_report(stored))
        | {name: getattr(job, name) for name in _REPORTED_COLUMNS}
        | {"final": stored.get("final", job.state == State.SUCCEEDED)}
    )


class ImagesQuery(Parameters):
    split: Literal["validation", "test"]
    indices: Annotated[Indices, Field(min_length=1, max_length=MAX_IMAGES)]
    """Places in the split, from 0, as in the report's `least_certain`."""


class Image(BaseModel):
    index: int
    png: str
    """A PNG file, in base64."""


class Images(BaseModel):
    items: list[Image]


@router.get("/images")
def show_images(service: TheService, job: TheJob, query: Annotated[ImagesQuery, Query()]) -> Images:
    """Held-out examples as pictures of at most 128 pixels a side. It needs the job's data set."""
    if job.manifest is None:
        message = "The job's data is not loaded yet: try again later."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    input_range = task_of(job.spec).image_range(DrawLayout.model_validate(job.manifest))
    if input_range is None:
        raise HTTPException(HTTPStatus.CONFLICT, "The job's inputs are not images.")
    sha256 = (job.environment or {}).get("dataset_sha256")
    source = service.catalog, job.spec, sha256, input_range
    if not _readers.acquire(blocking=False):
        message = f"{MAX_READERS} requests for images are under way already: try again later."
        raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message)
    try:
        # A data set and its readers would not fit in the API's process.
        with HelperProcess(DRAW, environment=service.settings.environment()) as helper:
            pngs = helper.call(
                *source, query.split, query.indices, seconds=DRAW_SECONDS, errors=[DataError]
            )
    except DataError as error:
        raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
    except HelperError as error:
        logger.error("The images could not be read (%s).", error)
        message = "The images could not be read: try again. The server's log may say why."
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message) from None
    finally:
        _readers.release()
    pairs = zip(query.indices, pngs, strict=True)
    return Images(items=[Image(index=index, png=png) for index, png in pairs])
