"""What a dynamics job's report adds: scores of its series, and charts of their paths."""

from pydantic import Field

from bnode.posterior.report.schema import Evaluation, Interval, Loo, ParameterSummary, Part


class StateScores(Part):
    """The scores of the draws' mixture, noise included, in the units of the observations."""

    examples: int
    """How many observations were scored."""
    rmse: float
    blind_rmse: float
    """The RMSE of always predicting the mean of the state's fitted observations."""
    nll: float
    crps: float
    blind_crps: float | None = None
    """The CRPS of a normal fitted to those observations. Reports before version 4 lack it."""
    coverage: float
    """The share of the observations within their 90% band."""
    intervals: list[Interval]


class SeriesScores(StateScores):
    """The scores of all observations together, and under `states` those of each variable."""

    draws: int
    failed_draws: int
    """The most draws whose solve failed on any one series. Later times are scored without them."""
    states: dict[str, StateScores]
    fingerprint: str | None = None
    """Two splits have the same one if they are the same observations."""


class Fan(Part):
    """The fan chart of one state or observed quantity, in one series."""

    state: list[list[float | None]]
    """The quantiles of the state, shaped [quantile, time]."""
    observation: list[list[float | None]] | None
    """The quantiles of a new observation, in the same shape. Null if the state is not observed."""
    draws: list[list[float | None]]
    """A few draws' own paths, the same ones for every state."""
    observed_times: list[float | str]
    observed_values: list[float]
    held_out: list[bool]
    censored: list[int] = Field(default=[])
    """For each observation, 1 if it is only an upper limit, and -1 if a lower one. Or empty."""


class Trajectory(Part):
    """A series' fit and a short forecast, for a chart."""

    series: str
    times: list[float | str]
    quantiles: list[float]
    states: dict[str, Fan]
    dose_times: list[float | str] = Field(default=[])


class LearnedTerm(Part):
    """A network's output as a function of one argument, with the others at their medians."""

    term: str
    argument: str
    """Both as the model writes them."""
    points: list[float]
    """Values of the argument."""
    covered: tuple[float, float]
    """The least and the greatest that it takes at the fitted times."""
    others: dict[str, float]
    quantiles: list[float]
    outputs: list[list[float | None]]
    """Shaped [quantile, point]."""


class Pattern(Part):
    """One test of the residuals, at the median over draws."""

    size: float
    p_value: float


class Residuals(Part):
    """The patterns in one variable's residuals. Each is null if the data cannot show it."""

    correlation: Pattern | None
    """Its size is the correlation of each residual with the next of its series."""
    trend: Pattern | None
    """Its size is the share of their variance that a cubic in time explains, beyond chance."""
    series: Pattern | None
    """Its size is the share that a mean for each series explains, beyond chance."""


class SeriesEvaluation(Evaluation):
    scores: dict[str, SeriesScores]
    parameters: dict[str, ParameterSummary]
    trajectories: list[Trajectory]
    terms: list[LearnedTerm] = Field(default=[])
    loo: Loo | None = None
    residuals: dict[str, Residuals] = Field(default={})
