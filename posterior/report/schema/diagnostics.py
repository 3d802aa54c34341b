"""The evidence on whether the draws are a sample of the posterior."""

from bnode.posterior.report.schema.dynamics import Mode, Transitions
from bnode.posterior.report.schema.part import Part


class Trace(Part):
    """One quantity. It has no R-hat or ESS if it is stuck, or if the draws are too few."""

    name: str
    rhat: float | None
    ess_bulk: float | None
    ess_tail: float | None
    values: list[list[float]]
    """Shaped [chain, draw]."""


class Spread(Part):
    """One statistic, over the predicted quantities that are not stuck."""

    median: float
    worst_tenth: float
    """Nine quantities in ten do at least this well."""
    worst: float


class Mixing(Part):
    steps: list[int]
    """Of the draws in each trace."""
    single_chain: bool
    """If so, R-hat compares parts of that chain, which is the weaker test."""
    quantities: int
    stuck_quantities: int
    """Those that never change within some chain."""
    stuck_chains: list[int]
    """Those whose draws are all one point."""
    rhat: Spread | None
    rhat_limit: float | None
    """The most that the verdict accepts. It is higher where few draws make R-hat noisy."""
    ess_bulk: Spread | None
    ess_tail: Spread | None
    log_density: Trace
    worst: list[Trace]
    """The predicted quantities with the highest R-hat."""


class KineticTemperature(Part):
    target: float
    means: list[float]
    """Of each chain, at kept steps."""
    standard_errors: list[float]


class ToleranceCheck(Part):
    """How far each draw's predictions move, in total variation, when ODEs are solved better."""

    draws: int
    examples: int
    mean_change: float
    max_change: float


class AbsurdDraws(Part):
    """The draws whose error on training examples is many times a constant's."""

    checked: int
    count: int
    chains: list[int]
    first_step: int
    worst_ratio: float
    """The largest error, over a constant's."""


class Diagnostics(Part):
    mixing: Mixing | None = None
    """None for an optimiser."""
    kinetic_temperature: KineticTemperature | None = None
    """None for a sampler without momentum."""
    widenings: list[float | None] | None = None
    """For each chain of a stochastic-gradient sampler, its draws' deviation over the posterior's,
    in the direction where that is largest. None for a chain whose steps are unstable there."""
    tolerance: ToleranceCheck | None = None
    """None for a model without ODE blocks."""
    absurd_draws: AbsurdDraws | None = None
    """None if every draw that was checked is sound."""
    transitions: Transitions | None = None
    """None unless it is a dynamics job."""
    modes: list[Mode] = []  # noqa: RUF012 (pydantic copies it)
    """Empty unless it is a dynamics job whose warm start found several."""
    failures: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """Why any other part of the report is missing."""


class Divergence(Part):
    chain: int
    step: int
    back_to: int
    cause: str
