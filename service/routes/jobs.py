"""Submitting, listing, showing, cancelling and deleting jobs."""

import hashlib
import json
from functools import partial
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Response
from pydantic import Field
from sqlalchemy.orm import Session

from bnode.posterior.stores import StoreError
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.routes.body import JSON_BODY, Document
from bnode.service.routes.capacity import check_queue
from bnode.service.routes.context import Parameters, TheService, existing_job, no_such_job
from bnode.service.routes.job_views import LISTING, JobPage, JobView, view_json
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.routes.validation import Validation, examine_for, validate
from bnode.service.settings import job_files
from bnode.service.storage.orphans import places

router = APIRouter(prefix="/jobs", tags=["jobs"])


class PageQuery(Parameters):
    state: State | None = None
    search: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] = ""
    """Words, each of which is in the job's name or begins its id."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    """The `next_cursor` of the page before."""


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=JSON_BODY)
def submit_job(
    service: TheService,
    document: Document,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> JobView:
    """Queues a job. Sent again with the same Idempotency-Key, it returns the same job."""
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    with service.database.writing() as session:
        job = jobs.find_by_key(session, idempotency_key) if idempotency_key else None
        if job is None:
            check_queue(service, session)
            # As the only writer, so that its data set cannot be deleted before it is queued.
            job = jobs.submit(session, examine_for(service, document), digest, idempotency_key)
    if job.request_sha256 != digest:
        message = f"Job {job.id} was submitted with this key and another spec: use a new key."
        raise InvalidRequestError("Idempotency-Key", message)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return JobView.of(job)


@router.post("/validate", openapi_extra=JSON_BODY)
def validate_job(service: TheService, document: Document) -> Validation:
    """Refuses what submitting would refuse, or says what the job would need. Queues nothing."""
    return validate(service, document)


@router.get("", response_model=JobPage)
async def list_jobs(service: TheService, query: Annotated[PageQuery, Query()]) -> Response:
    """Newest first."""
    read = partial(service.look_up, partial(_page, query))
    return _json(await service.pages.get(query.model_dump_json(), read))


@router.get("/{job_id}", response_model=JobView)
async def show_job(service: TheService, job_id: str) -> Response:
    if (row := await service.look_up(lambda session: LISTING.find(session, job_id))) is None:
        raise no_such_job(job_id)
    return _json(view_json(row))


@router.post("/{job_id}/cancel")
def cancel_job(service: TheService, job_id: str) -> JobView:
    """A running job stays `running` for the moment that it takes to store its checkpoint."""
    with service.database.writing() as session:
        job = existing_job(session, job_id)
        if job.state in (State.SUCCEEDED, State.FAILED):
            message = f"The job has already {job.state}: there is nothing to cancel."
            raise HTTPException(HTTPStatus.CONFLICT, message)
        jobs.cancel(session, job)
    return JobView.of(job)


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


def _page(query: PageQuery, session: Session) -> bytes:
    found = LISTING.newest(session, query.state, query.cursor, query.limit + 1, query.search)
    page = found[: query.limit]
    cursor = page[-1]["number"] if len(found) > len(page) else None
    items = ",".join(map(view_json, page))
    return f'{{"items":[{items}],"next_cursor":{json.dumps(cursor)}}}'.encode()


def _json(content: str | bytes) -> Response:
    return Response(content, media_type="application/json")
