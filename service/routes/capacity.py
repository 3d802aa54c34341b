"""Refuses more queued jobs, or open streams, than the settings allow."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from fastapi import HTTPException, Request
from sqlalchemy.orm import Session

from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.routes.context import Service, TheService

RETRY_SECONDS = 10


def check_queue(service: Service, session: Session) -> None:
    """The session must be the only writer, or two requests could both take the last place."""
    if jobs.count(session, State.QUEUED) >= (most := service.settings.max_queued_jobs):
        raise _busy(
            f"The queue is full, at {most:,} jobs: wait for one to start, cancel one, or raise "
            "the server's BNODE_MAX_QUEUED_JOBS."
        )


async def hold_stream(service: TheService, request: Request) -> AsyncIterator[None]:
    """A dependency, which keeps a place until the answer has been sent or its reader has gone."""
    if len(service.streams) >= (most := service.settings.max_streams):
        raise _busy(
            f"The server has {most:,} event streams and downloads open, which is its limit: close "
            "one, try again later, or raise its BNODE_MAX_STREAMS."
        )
    service.streams.add(request)
    try:
        yield
    finally:
        service.streams.remove(request)


def _busy(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message, {"Retry-After": str(RETRY_SECONDS)})
