"""What a job's draws are worth."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from bnode.posterior.scores import Scores
from bnode.service.database.tables import State
from bnode.service.routes.context import TheJob

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


class Report(BaseModel):
    id: str
    name: str
    state: State
    draws: int
    scores: dict[str, Scores] | None
    scored_draws: int | None
    scored_thin: int | None
    warnings: list[str]
    environment: dict[str, Any] | None


@router.get("/report")
def read_report(job: TheJob) -> Report:
    """`scores` are those of the ensemble of draws, and null until the job has succeeded."""
    evaluation = job.evaluation or {}
    return Report(
        id=job.id,
        name=job.name,
        state=State(job.state),
        draws=job.draws,
        scores=evaluation.get("scores"),
        scored_draws=evaluation.get("draws"),
        scored_thin=evaluation.get("thin"),
        warnings=job.warnings,
        environment=job.environment,
    )
