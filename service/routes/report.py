"""A job's report: what its draws are worth."""

from typing import Any

from fastapi import APIRouter

from bnode.posterior.report.schema import (
    Divergence,
    Part,
)
from bnode.service.database.tables import State
from bnode.service.routes.context import TheJob
from bnode.tasks.registry import task_of
from bnode.tasks.views import Results

_COLUMNS = ("id", "name", "state", "draws", "divergences", "warnings", "environment")

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


class _Heading(Part):
    id: str
    name: str
    state: State
    draws: int
    final: bool
    """True once the job has succeeded. An extended job keeps that report until its next."""


class Report(Results, _Heading):
    divergences: list[Divergence]
    warnings: list[str]
    environment: dict[str, Any] | None


@router.get("/report")
def read_report(job: TheJob) -> Report:
    """Scores of the ensemble of draws, diagnostics and a verdict: null until the first refresh."""
    stored = job.evaluation or {}
    return Report.model_validate(
        dict(task_of(job.spec).read_report(stored))
        | {name: getattr(job, name) for name in _COLUMNS}
        | {"final": stored.get("final", job.state == State.SUCCEEDED)}
    )
