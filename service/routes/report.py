"""What a job's draws are worth."""

from typing import Any

from fastapi import APIRouter

from bnode.posterior.report.dynamics.schema import SeriesScores, Trajectory
from bnode.posterior.report.network.schema import Scores
from bnode.posterior.report.schema import (
    Diagnostics,
    Divergence,
    ParameterSummary,
    Part,
    Scope,
    Verdict,
)
from bnode.service.database.tables import State
from bnode.service.routes.context import TheJob

_OF_THE_JOB = ("id", "name", "state", "draws", "divergences", "warnings", "environment")
_OF_THE_EVALUATION = ("scope", "verdict", "scores", "diagnostics", "parameters", "trajectories")

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


class Report(Part):
    id: str
    name: str
    state: State
    draws: int
    final: bool
    """True once the job has succeeded. An extended job keeps that report until its next."""
    scope: Scope | None
    verdict: Verdict | None
    scores: dict[str, Scores | SeriesScores | dict[str, int | float]] | None
    """By split. A report of the first stored format has the plain numbers only."""
    scored_draws: int | None
    scored_thin: int | None
    diagnostics: Diagnostics | None
    parameters: dict[str, ParameterSummary] | None
    trajectories: list[Trajectory] | None
    """These two are null unless it is a dynamics job."""
    divergences: list[Divergence]
    warnings: list[str]
    environment: dict[str, Any] | None


@router.get("/report")
def read_report(job: TheJob) -> Report:
    """Scores of the ensemble of draws, diagnostics and a verdict: null until the first refresh."""
    evaluation = job.evaluation or {}
    return Report.model_validate(
        {name: getattr(job, name) for name in _OF_THE_JOB}
        | {name: evaluation.get(name) for name in _OF_THE_EVALUATION}
        | {
            "final": evaluation.get("final", job.state == State.SUCCEEDED),
            "scored_draws": evaluation.get("draws"),
            "scored_thin": evaluation.get("thin"),
        }
    )
