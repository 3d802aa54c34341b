"""What the routes share: the running service, the job in the path, and limits."""

import asyncio
import re
import secrets
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Annotated, BinaryIO, TypeVar

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from bnode.data.catalog import Catalog
from bnode.service.database import jobs
from bnode.service.database.connection import Database, LockedError
from bnode.service.database.tables import Job, State
from bnode.service.devices import CPU
from bnode.service.prediction.pointwise import PointwiseCache
from bnode.service.prediction.predictor import Predictors
from bnode.service.scheduling.admission import Admission, Inventory, admit
from bnode.service.settings import Settings
from bnode.tasks.registry import task_of

# The least time between two shared reads of one thing, however many clients poll for it.
PAUSE_SECONDS = 0.03

Found = TypeVar("Found")
RETRY_SECONDS = 10
CHUNK_BYTES = 1 << 16


class SharedReads:
    """Lets callers who want the same thing at about the same time share one read of it.

    It is no cache: a caller only gets a read that began after it asked, and so sees whatever it
    had written before. Only the event loop may use it.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, asyncio.Task[bytes]] = {}
        self._just_read: set[Hashable] = set()

    async def get(self, key: Hashable, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """The result of `read`, shared with the other callers who gave the same key."""
        if key not in self._waiting:
            self._waiting[key] = asyncio.create_task(self._read(key, read))
        return await asyncio.shield(self._waiting[key])

    async def _read(self, key: Hashable, read: Callable[[], Awaitable[bytes]]) -> bytes:
        if key in self._just_read:
            await asyncio.sleep(PAUSE_SECONDS)
        del self._waiting[key]
        found = await read()
        self._just_read.add(key)
        asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._just_read.discard, key)
        return found


@dataclass(frozen=True)
class Service:
    """The state of one running server."""

    settings: Settings
    database: Database
    hardware: Inventory
    predictors: Predictors
    token: str = field(repr=False)
    local_key: str = field(default_factory=secrets.token_urlsafe, repr=False)
    """Stands for the owner's token on this server alone. Clients read it from the home."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set at shutdown, which open event streams would otherwise hold up."""
    streams: set[Request] = field(default_factory=set)
    """The open event streams and downloads. Only the event loop touches it."""
    pages: SharedReads = field(default_factory=SharedReads)
    """Shares reads of the list of jobs, whose first page every client polls for."""
    pointwise: PointwiseCache = field(default_factory=PointwiseCache)

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.settings.data_folder, self.settings.uploads_folder)

    def admit(self, document: object) -> Admission:
        """Resolves a submitted document. Raises a SpecError if this server could never run it."""
        has_gpu = self.hardware.candidates("auto") != [CPU]
        resolved = task_of(document).resolve(document, self.catalog, has_gpu)
        return admit(resolved, self.hardware, self.settings.quota_bytes)

    async def look_up(self, query: Callable[[Session], Found]) -> Found:
        """Runs one of the small, indexed reads that clients poll for.

        A reader of SQLite needs a thread only to wait for a commit. In threads, which hand over
        Python's lock at every row, the same reads cost several times as much under load.
        """

        def read() -> Found:
            with self.database.reading() as session:
                return query(session)

        if not self.settings.database_url:
            with suppress(LockedError), self.database.reading_at_once() as session:
                return query(session)
        return await run_in_threadpool(read)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


def no_such_job(job_id: str) -> HTTPException:
    message = f"There is no job {job_id!r:.60}: `bnode jobs` and GET /v1/jobs list them."
    return HTTPException(HTTPStatus.NOT_FOUND, message)


def existing_job(session: Session, job_id: str) -> Job:
    """The job with that id, or a 404."""
    if (job := jobs.find(session, job_id)) is None:
        raise no_such_job(job_id)
    return job


def _job(service: TheService, job_id: str) -> Job:
    with service.database.reading() as session:
        return existing_job(session, job_id)


TheJob = Annotated[Job, Depends(_job)]


def check_queue(service: Service, session: Session) -> None:
    """Refuses a job if the queue is full. Use a writing session, so that no two race."""
    if jobs.count(session, State.QUEUED) >= (most := service.settings.max_queued_jobs):
        raise _busy(
            f"The queue is full, at {most:,} jobs: wait for one to start, cancel one, or raise "
            "the server's BNODE_MAX_QUEUED_JOBS."
        )


async def hold_stream(service: TheService, request: Request) -> AsyncIterator[None]:
    """A dependency that counts an answer as an open stream until it ends, or refuses it."""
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


def read_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yields an open file's bytes for a streamed answer, and closes it."""
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def file_stem(job: Job) -> str:
    """The start of a download's name: what any system allows of the job's name, and its id."""
    return "-".join([*re.findall(r"[A-Za-z0-9]+", job.name[:60]), job.id])
