"""The measurements that a spec or a job fits, for a chart."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from bnode.data.arrays import DataError
from bnode.service.routes.arguments import Document, Parameters
from bnode.service.routes.context import TheJob, TheService
from bnode.service.routes.submission import SPEC_BODY
from bnode.spec.section import SpecError, naming_mistakes
from bnode.tasks.registry import task_of
from bnode.tasks.views import ObservedSeries

router = APIRouter(tags=["jobs"])


class SeriesQuery(Parameters):
    series: Annotated[int, Field(ge=0)] = 0
    """Its place among the `names`."""


@router.post("/observations", openapi_extra=SPEC_BODY)
def show_observations(
    service: TheService, document: Document, query: Annotated[SeriesQuery, Query()]
) -> ObservedSeries:
    """One series of the data that a dynamics spec would be fitted to."""
    task = task_of(document)
    spec = task.resolve(document, service.catalog).spec
    with naming_mistakes(document):
        return task.observations(spec, service.catalog, query.series)


@router.get("/jobs/{job_id}/observations")
def show_jobs_observations(
    service: TheService, job: TheJob, query: Annotated[SeriesQuery, Query()]
) -> ObservedSeries:
    """One series of a dynamics job's data, for as long as that is on the server."""
    task = task_of(job.spec)
    try:
        with naming_mistakes(job.spec):
            found = task.observations(task.read_spec(job.spec), service.catalog, query.series)
    except (DataError, SpecError) as error:
        raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
    if job.environment and job.environment.get("dataset_sha256") != found.sha256:
        message = "The data set is no longer the one that the job ran on."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    return found
