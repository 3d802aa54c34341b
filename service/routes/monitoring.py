"""Following a job: its metrics, events and log."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field
from sqlalchemy.orm import Session

from bnode.service.database import jobs, metrics
from bnode.service.database.tables import FINISHED, Event
from bnode.service.metric_curves import Read, Series, count_numbers, to_series
from bnode.service.routes.access import Credential, access_of
from bnode.service.routes.capacity import hold_stream
from bnode.service.routes.context import (
    CommaSeparated,
    Parameters,
    TheJob,
    TheService,
    check_chains,
    choose_metrics,
)
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.section import MAX_STEPS

DRAW_BYTES = "draw_bytes"
EVENT_POLL_SECONDS = 0.2
MAX_NUMBERS = 5_000_000
LOG_CHUNK_BYTES = 1 << 16

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


class MetricsQuery(Parameters):
    names: Annotated[list[str], CommaSeparated] = Field(default=[])
    """By default all that the worker reads. `draw_bytes` comes only if it is named."""
    chain: Annotated[int, Field(ge=0)] = 0
    start: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 1
    """The first step. Steps count from 1."""
    stop: Annotated[int, Field(ge=0)] | None = None
    """The step to stop before."""
    points: Annotated[int, Field(ge=1)] | None = None
    """Thin to at most this many buckets of steps."""


@router.get("/metrics", response_model_exclude_unset=True)
def read_metrics(
    service: TheService, job: TheJob, query: Annotated[MetricsQuery, Query()]
) -> Series:
    check_chains(job, [query.chain])
    steps = range(1, job.step + 1)[max(query.start - 1, 0) :]
    if query.stop is not None:
        steps = steps[: max(query.stop - steps.start, 0)]
    with service.database.reading() as session:
        # A script that polls from the start finds the names that it asked for, each empty.
        known = choose_metrics(session, job, [name for name in query.names if name != DRAW_BYTES])
        names = query.names or known
        if count_numbers(steps, names, query.points) > MAX_NUMBERS:
            raise InvalidRequestError(
                "points",
                f"The answer would hold over {MAX_NUMBERS:,} numbers: ask for fewer points, names "
                "or steps, or take them all from metrics.csv.",
            )
        return to_series(steps, names, _reader(session, job.id, query), query.points)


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
    chunks = _read_chunks(service.settings.log_file(job.id))
    headers = {"X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks, media_type="text/plain", headers=headers)


def _reader(session: Session, job_id: str, query: MetricsQuery) -> Read:
    recorded = partial(metrics.read, session, job_id, query.chain)
    if DRAW_BYTES not in query.names:
        return recorded
    stored = metrics.draw_bytes(session, job_id)
    return lambda name, steps: stored(steps) if name == DRAW_BYTES else recorded(name, steps)


def _poll(job_id: str, after: int, session: Session) -> tuple[Sequence[Event], bool]:
    state = jobs.state_of(session, job_id)
    return jobs.events_after(session, job_id, after), state is None or state in FINISHED


def _read_chunks(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            while chunk := file.read(LOG_CHUNK_BYTES):
                yield chunk
