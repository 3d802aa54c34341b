"""The parts of a report that only a dynamics job has."""

from bnode.posterior.report.schema.part import Part
from bnode.posterior.report.schema.scores import Interval


class StateScores(Part):
    """Of the draws' mixture, noise included, in the units of the observations."""

    examples: int
    """How many observations were scored."""
    rmse: float
    blind_rmse: float
    """That of always predicting the mean of the state's fitted observations."""
    nll: float
    crps: float
    blind_crps: float | None = None
    """That of a normal distribution of those observations. Reports before version 4 lack it."""
    coverage: float
    """The share of the observations within their 90% band."""
    intervals: list[Interval]


class SeriesScores(StateScores):
    """Of all observations together."""

    draws: int
    failed_draws: int
    """The most that any series' solves lost. Later times are scored without them."""
    states: dict[str, StateScores]


class ParameterSummary(Part):
    mean: float
    sd: float
    q05: float
    q50: float
    q95: float
    rhat: float | None
    ess_bulk: float | None
    ess_tail: float | None
    edges: list[float]
    density: list[float]
    """A histogram over those edges, which leave out the outermost half percent on each side."""


class Transitions(Part):
    """The steps after burn-in. Each list has an entry for each chain."""

    steps: int
    diverging: list[int]
    """The steps that met a leap in energy, or a solve that failed."""
    failed_solves: list[int]
    acceptance_rate: list[float] | None
    n_steps: list[float] | None
    """The mean number of gradients in a step."""
    reached_max_depth: list[int] | None
    """These three are None for any sampler but NUTS."""


class Mode(Part):
    """One of several distinct modes that the warm start found."""

    peak: dict[str, float]
    """The values there of the parameters that all series share."""
    estimated_share: float
    """Of the posterior's mass, by Laplace's approximation."""
    shares_of_draws: list[float]
    """For each chain, the share of its draws that lie in this mode."""


class Fan(Part):
    """One state of one series."""

    state: list[list[float | None]]
    observation: list[list[float | None]] | None
    """Both are shaped [quantile, time]. A state that is not observed has only the first."""
    draws: list[list[float | None]]
    """A few draws' own paths, the same ones for every state."""
    observed_times: list[float | str]
    observed_values: list[float]
    held_out: list[bool]


class Trajectory(Part):
    """A series' fit and a short forecast, for a chart."""

    series: str
    times: list[float | str]
    quantiles: list[float]
    states: dict[str, Fan]
