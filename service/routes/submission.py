"""Validating, submitting and resuming jobs."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Response
from rich.filesize import decimal

from bnode.posterior.stores import LocalStore
from bnode.service.database import jobs
from bnode.service.database.draws import used_bytes
from bnode.service.database.tables import FINISHED, State
from bnode.service.routes.arguments import Document, OptionalDocument, json_body
from bnode.service.routes.context import Service, TheService, check_queue, existing_job
from bnode.service.routes.jobs import JobView
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.scheduling.admission import least_stored_bytes
from bnode.spec.extension import Changes, revise
from bnode.spec.section import parse_as
from bnode.tasks.registry import task_of
from bnode.tasks.views import Outline

router = APIRouter(prefix="/jobs", tags=["jobs"])

_SPEC = {"schema": {"type": "object"}, "example": {"preset": "digits-sgld"}}
SPEC_BODY = {"requestBody": {"required": True, "content": {"application/json": _SPEC}}}


class Validation(Outline):
    """What a job would be, and what it would need, on this server."""

    spec: dict[str, Any]
    parameter_count: int
    total_steps: int
    draws: int
    devices: list[str]
    gpu_memory_bytes: int
    disk_bytes: int
    warnings: list[str]


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=SPEC_BODY)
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
            job = jobs.submit(session, service.admit(document), digest, idempotency_key)
    if job.request_sha256 != digest:
        message = f"Job {job.id} was submitted with this key and another spec: use a new key."
        raise InvalidRequestError("Idempotency-Key", message)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return JobView.model_validate(job)


@router.post("/validate", openapi_extra=SPEC_BODY)
def validate_job(service: TheService, document: Document) -> Validation:
    """Refuses what submitting would refuse, or says what the job would need. Queues nothing."""
    admission = service.admit(document)
    resolved, spec, task = admission.resolved, admission.resolved.spec, task_of(document)
    return Validation(
        **dict(task.outline(resolved)),
        spec=spec.model_dump(mode="json"),
        parameter_count=resolved.parameter_count,
        total_steps=spec.run.steps,
        draws=len(spec.kept_steps),
        devices=admission.devices,
        gpu_memory_bytes=admission.estimate_bytes,
        disk_bytes=task.disk_bytes(resolved),
        warnings=[*admission.warnings, *_storage_warnings(service, least_stored_bytes(resolved))],
    )


@router.post("/{job_id}/resume", openapi_extra=json_body(Changes, required=False))
def resume_job(service: TheService, job_id: str, document: OptionalDocument) -> JobView:
    """Queues a job again, to go on from its last checkpoint. A length or a time extends it."""
    changes = parse_as(Changes, document)
    with service.database.writing() as session:
        job = existing_job(session, job_id)
        if job.state not in FINISHED:
            raise HTTPException(HTTPStatus.CONFLICT, f"The job is {job.state} already.")
        task = task_of(job.spec)
        # With every key spelt out, so that none is guessed anew for a job that has draws.
        settled = task.read_spec(job.spec).model_dump(mode="json")
        finished = job.state == State.SUCCEEDED
        spec = revise(task.resolve(settled, service.catalog), changes, finished=finished)
        if finished and spec.run.steps == job.total_steps:
            message = f"The job has taken all its {job.total_steps} steps: give more to extend it."
            raise InvalidRequestError("steps", message)
        admission = service.admit(spec.model_dump(mode="json"))
        sha256 = admission.resolved.dataset_sha256
        if job.environment and job.environment.get("dataset_sha256") != sha256:
            name = next(iter(task.dataset_names(settled)), spec.name)
            message = (
                f"The data set {name!r} is no longer the one that the job ran on: "
                "upload that one again under this name, or submit a new job."
            )
            raise HTTPException(HTTPStatus.CONFLICT, message)
        check_queue(service, session)
        jobs.resume(session, job, admission)
    return JobView.model_validate(job)


def _storage_warnings(service: Service, needed_bytes: int) -> Iterator[str]:
    store, quota_bytes = service.settings.store, service.settings.quota_bytes
    folder = store.root if isinstance(store, LocalStore) and store.root.is_dir() else None
    if folder and needed_bytes > (free_bytes := shutil.disk_usage(folder).free):
        yield (
            f"The draws will not fit the {decimal(free_bytes)} that are free on the server's disk: "
            "raise run.thin."
        )
    if quota_bytes:
        with service.database.reading() as session:
            left_bytes = max(0, quota_bytes - used_bytes(session))
        if needed_bytes > left_bytes:
            yield (
                f"The draws will not fit the {decimal(left_bytes)} that are left of the server's "
                "quota: raise run.thin, or delete other jobs."
            )
