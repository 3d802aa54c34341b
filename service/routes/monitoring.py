"""Following a job: its events, its log and its report."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.orm import Session

from bnode.posterior.report.schema import Divergence
from bnode.service.database import jobs
from bnode.service.database.tables import FINISHED, Event, State
from bnode.service.routes.access import Credential, access_of
from bnode.service.routes.context import TheJob, TheService, hold_stream, read_chunks
from bnode.tasks.registry import task_of
from bnode.tasks.views import Results

EVENT_POLL_SECONDS = 0.2
_REPORTED_COLUMNS = ("id", "name", "state", "draws", "divergences", "warnings", "environment")

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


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
