"""Going on with a job that has ended."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException

from bnode.service.database import jobs
from bnode.service.database.tables import FINISHED, State
from bnode.service.routes.body import OptionalDocument, json_body
from bnode.service.routes.capacity import check_queue
from bnode.service.routes.context import TheService, existing_job
from bnode.service.routes.job_views import JobView
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.routes.validation import examine_for
from bnode.spec.extension import Changes, revise
from bnode.spec.section import parse_as
from bnode.tasks.registry import task_of

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post("/{job_id}/resume", openapi_extra=json_body(Changes, required=False))
def resume_job(service: TheService, job_id: str, document: OptionalDocument) -> JobView:
    """Queues it again, to go on from its last checkpoint. `steps` or `epochs` extends it."""
    changes = parse_as(Changes, document)
    with service.database.writing() as session:
        job = existing_job(session, job_id)
        if job.state not in FINISHED:
            raise HTTPException(HTTPStatus.CONFLICT, f"The job is {job.state} already.")
        # With every key spelt out, so that none is guessed anew for a job that has draws.
        task = task_of(job.spec)
        settled = task.read_spec(job.spec).model_dump(mode="json")
        spec = revise(task.resolve(settled, service.catalog), changes)
        if job.state == State.SUCCEEDED and spec.run.steps == job.total_steps:
            message = f"The job has taken all its {job.total_steps} steps: give more to extend it."
            raise InvalidRequestError("steps", message)
        admission = examine_for(service, spec.model_dump(mode="json"))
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
    return JobView.of(job)
