"""The draws that a request selects from a job."""

from dataclasses import replace
from http import HTTPStatus
from typing import Annotated

from fastapi import HTTPException
from pydantic import Field

from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.service.database.draws import stored_draws
from bnode.service.database.tables import FINISHED, Job
from bnode.service.routes.context import CommaSeparated, Parameters, Service, check_chains
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.section import MAX_STEPS
from bnode.tasks.registry import stored_spec, task_of


class DrawsQuery(Parameters):
    chain: Annotated[list[Annotated[int, Field(ge=0)]], CommaSeparated] = Field(default=[])
    """By default all."""
    start: Annotated[int, Field(ge=0)] = 0
    """The first draw. Draws count from 0."""
    stop: Annotated[int, Field(ge=0)] | None = None
    """The draw to stop before."""
    thin: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 1


def select_draws(service: Service, job: Job, query: DrawsQuery) -> tuple[StoredDraws, range]:
    """The draws so far, and those of them that are asked for, of which there are some."""
    with service.database.reading() as session:
        stored = stored_draws(session, job, service.settings.store)
    if stored is None or not stored.count:
        first = stored_spec(job.spec).kept_steps[0]
        outlook = "it ended too soon" if job.state in FINISHED else "try again later"
        message = f"The job has stored no draw, and keeps its first at step {first}: {outlook}."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    check_chains(job, query.chain)
    if not (draws := range(stored.count)[query.start : query.stop : query.thin]):
        message = f"This selects no draw: start must be below stop, and below {stored.count}."
        raise InvalidRequestError("start", message)
    manifest = task_of(job.spec).complete_manifest(stored.manifest, job.spec, service.catalog)
    return replace(stored, manifest=manifest), draws
