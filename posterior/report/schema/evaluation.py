"""All that is worked out from a job's draws, as it is stored."""

from bnode.posterior.report.schema.diagnostics import Diagnostics
from bnode.posterior.report.schema.dynamics import ParameterSummary, SeriesScores, Trajectory
from bnode.posterior.report.schema.part import Part
from bnode.posterior.report.schema.scores import Scores
from bnode.posterior.report.schema.verdict import Verdict

# Version 1 says no version. It has `draws`, `thin`, and `scores` that are plain numbers.
# Version 3 adds the report of a dynamics job. Version 4 adds fields that have defaults.
FORMAT_VERSION = 4


class Scope(Part):
    step: int
    """That of the newest draw at the time."""
    draws: int
    """How many each chain had stored by then."""
    chains: int
    description: str
    """Which draws and examples were used, in words."""


class _Evaluation(Part):
    format_version: int = FORMAT_VERSION
    final: bool
    scope: Scope
    draws: int
    """How many draws of each chain were scored."""
    thin: int
    """They are every this-many-th, from the first."""
    diagnostics: Diagnostics
    verdict: Verdict


class Evaluation(_Evaluation):
    scores: dict[str, Scores]
    """By the name of the split."""


class SeriesEvaluation(_Evaluation):
    scores: dict[str, SeriesScores]
    parameters: dict[str, ParameterSummary]
    trajectories: list[Trajectory]
