"""Listing, showing, cancelling and deleting jobs."""

import json
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field, computed_field
from sqlalchemy import Select, Text, bindparam, cast, select
from sqlalchemy.orm import Session

from bnode.posterior.stores import StoreError
from bnode.service.database import jobs
from bnode.service.database.tables import Failure, Job, State
from bnode.service.devices import CPU
from bnode.service.routes.arguments import Parameters
from bnode.service.routes.context import TheService, existing_job, no_such_job
from bnode.service.settings import job_files
from bnode.service.storage.orphans import places

router = APIRouter(prefix="/jobs", tags=["jobs"])


class Worker(BaseModel):
    """The process that runs a job."""

    host: str
    pid: int


class _Status(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    state: State
    waiting_for: str | None
    attempt: int
    step: int
    total_steps: int
    checkpoint_step: int | None
    draws: int
    device: str | None
    engine: str | None
    engine_reason: str | None
    worker_host: str | None = Field(exclude=True)
    worker_pid: int | None = Field(exclude=True)
    share_bytes: int = Field(exclude=True)
    shares_gpu: bool = Field(exclude=True)
    error: str | None
    failure: Failure | None
    crashes: int
    warnings: list[str]
    submitted_at: datetime
    started_at: datetime | None
    cancel_requested_at: datetime | None
    finished_at: datetime | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worker(self) -> Worker | None:
        return Worker(host=str(self.worker_host), pid=self.worker_pid) if self.worker_pid else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gpu_share_bytes(self) -> int | None:
        """The most that the job may take of a GPU that other jobs may use too."""
        return self.share_bytes if self.shares_gpu and self.device not in (None, CPU) else None


class JobView(_Status):
    """A job as the API shows it."""

    spec: dict[str, Any]


class JobPage(BaseModel):
    items: list[JobView]
    next_cursor: int | None


# Listing and showing jobs is most of what a server is asked for. A job's report is ten times the
# size of the rest, and parsing its spec would take longer than all else, so neither is done.
_COLUMNS = Job.__table__.c
_ALL = select(
    *(_COLUMNS[name] for name in ("number", *_Status.model_fields) if name in _COLUMNS),
    _COLUMNS.checkpoint["step"].as_integer().label("checkpoint_step"),
    cast(_COLUMNS.spec, Text).label("spec_json"),
)
_ONE = _ALL.where(Job.id == bindparam("id"))


def _rows(query: Select[Any], session: Session, **parameters: str) -> list[dict[str, Any]]:
    result = session.connection().execute(query, parameters)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


def _view_json(row: dict[str, Any]) -> str:
    """The JSON of a `JobView`, from a row of `_ALL`, whose spec is JSON text already."""
    status = _Status.model_validate(row).model_dump_json()
    return f'{status.removesuffix("}")},"spec":{row["spec_json"]}}}'


class PageQuery(Parameters):
    state: State | None = None
    search: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] = ""
    """Words, each of which is in the job's name or begins its id."""
    sweep: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] = ""
    """Only the jobs of the sweep of this name."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    """The `next_cursor` of the page before."""


@router.get("", response_model=JobPage)
async def list_jobs(service: TheService, query: Annotated[PageQuery, Query()]) -> Response:
    """A page of jobs, newest first."""
    read = partial(service.look_up, partial(read_page, query))
    page = await service.pages.get(query.model_dump_json(), read)
    return Response(page, media_type="application/json")


@router.get("/{job_id}", response_model=JobView)
async def show_job(service: TheService, job_id: str) -> Response:
    if not (rows := await service.look_up(partial(_rows, _ONE, id=job_id))):
        raise no_such_job(job_id)
    return Response(_view_json(rows[0]), media_type="application/json")


@router.post("/{job_id}/cancel")
def cancel_job(service: TheService, job_id: str) -> JobView:
    """Cancels a job. A running one stays `running` until it has stored its checkpoint."""
    with service.database.writing() as session:
        job = existing_job(session, job_id)
        if job.state in (State.SUCCEEDED, State.FAILED):
            message = f"The job has already {job.state}: there is nothing to cancel."
            raise HTTPException(HTTPStatus.CONFLICT, message)
        jobs.cancel(session, job)
    return JobView.model_validate(job)


@router.delete("/{job_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_job(service: TheService, job_id: str) -> None:
    """Removes the job with its draws, metrics and log, for good."""
    with service.database.writing() as session:
        job = existing_job(session, job_id)
        if job.state == State.RUNNING:
            raise HTTPException(HTTPStatus.CONFLICT, "The job is running: cancel it first.")
        jobs.remove(session, job)
    try:
        for store in places(service.settings):
            store.within(job_files(job.id)).clear()
    except StoreError as error:
        message = f"The job is deleted, and its files will be once the store works again. {error}"
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message) from None


def read_page(query: PageQuery, session: Session) -> bytes:
    """The JSON of the `JobPage` that the query asks for."""
    newest = _ALL.order_by(Job.number.desc()).limit(query.limit + 1)
    if query.state is not None:
        newest = newest.where(Job.state == query.state)
    if query.sweep:
        newest = newest.where(_COLUMNS.spec["sweep"]["name"].as_string() == query.sweep)
    for word in query.search.split():
        in_name = Job.name.icontains(word, autoescape=True)
        newest = newest.where(in_name | Job.id.istartswith(word, autoescape=True))
    if query.cursor is not None:
        newest = newest.where(Job.number < query.cursor)
    found = _rows(newest, session)
    page = found[: query.limit]
    cursor = page[-1]["number"] if len(found) > len(page) else None
    items = ",".join(map(_view_json, page))
    return f'{{"items":[{items}],"next_cursor":{json.dumps(cursor)}}}'.encode()
