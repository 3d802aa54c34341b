"""The parts of the API's answers that depend on the kind of job."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field

from bnode.posterior.report.dynamics.schema import LearnedTerm, Residuals, SeriesScores, Trajectory
from bnode.posterior.report.network.schema import Scores
from bnode.posterior.report.schema import Diagnostics, Loo, ParameterSummary, Part, Scope, Verdict
from bnode.spec.dataset import Label, Shape
from bnode.spec.document import Document

_KnownScores = Annotated[Scores | SeriesScores | dict[str, int | float], Field(union_mode="smart")]
_AnyScores = Annotated[_KnownScores | dict[str, Any], Field(union_mode="left_to_right")]


class _View(Part):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class LayerView(_View):
    """One layer of a model, with the shapes of one example."""

    place: str
    type: str
    input_shape: Shape
    output_shape: Shape
    parameter_count: int


class Outline(_View):
    """A resolved job's data and layers."""

    splits: dict[str, int] = Field(default={})
    """The number of examples or observations in each split."""
    classes: tuple[Label, ...] | None = None
    input_names: tuple[str, ...] | None = None
    series: int | None = None
    """The number of series in a dynamics job."""
    doses: int | None = None
    """The number of doses in all of them, with their repeats."""
    start: str | None = None
    """The time of a dynamics job's initial state, and why, in words."""
    layers: list[LayerView] = Field(default=[])
    choices: dict[str, str] = Field(default={})
    """By a key of the spec that was left out, what was chosen for it and why."""


class ObservedValues(_View):
    """The observations of one state or quantity, or 400 of them that are evenly spaced."""

    observed_times: list[float | str]
    observed_values: list[float]
    held_out: list[bool]
    censored: list[int]
    """1 if a value is only an upper limit, -1 if it is a lower one, and otherwise 0."""


class ObservedSeries(_View):
    """One series of a dynamics job's data."""

    names: list[str]
    """Those of all the series."""
    start: float | str
    end: float | str
    span: float
    """The time from its start to its end, in the unit of the rates."""
    observed: dict[str, ObservedValues]
    largest_dose: float | None
    sha256: str | None
    """That of the data set."""


class Results(_View):
    """What was worked out from a job's draws. Every part is null until the first report."""

    model_config = ConfigDict(extra="allow")

    scope: Scope | None = None
    verdict: Verdict | None = None
    scores: dict[str, _AnyScores] | None = None
    """The scores of each split. A report of the first stored format has plain numbers only."""
    scored_draws: int | None = None
    scored_thin: int | None = None
    diagnostics: Diagnostics | None = None
    parameters: dict[str, ParameterSummary] | None = None
    """A summary of each named parameter. Null for a network job."""
    trajectories: list[Trajectory] | None = None
    """The fitted paths of a dynamics job. Null for any other."""
    terms: list[LearnedTerm] | None = None
    """What the networks of a dynamics job have learned, as functions."""
    loo: Loo | None = None
    """Leave-one-out cross-validation, in the final report of a dynamics job."""
    residuals: dict[str, Residuals] | None = None
    """The patterns in a dynamics job's residuals, by what is observed."""

    @classmethod
    def of(cls, stored: Document) -> Self:
        """Reads a stored report. Parts that only its own kind of job has are kept as they are."""
        renamed = {"draws": "scored_draws", "thin": "scored_thin"}
        shown = (key for key in stored if key not in ("format_version", "final"))
        return cls.model_validate({renamed.get(key, key): stored[key] for key in shown})
