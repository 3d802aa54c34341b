"""What every job's report holds. The API process reads these models, so they need only pydantic."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict

# Version 1 says no version. It has `draws`, `thin`, and `scores` that are plain numbers.
# Version 3 adds the report of a dynamics job. Versions 4 and 5 add fields that have defaults.
FORMAT_VERSION = 5


class Part(BaseModel):
    """The base of every part of a report."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Status(StrEnum):
    """How far a job's draws can be trusted, from the gravest status to the best."""

    POOR_FIT = "poor_fit"
    NOT_A_POSTERIOR = "not_a_posterior"
    NOT_CONVERGED = "not_converged"
    INCONCLUSIVE = "inconclusive"
    CONVERGED_WITH_CAVEATS = "converged_with_caveats"
    CONVERGED = "converged"


class Finding(Part):
    code: str
    status: Status
    """The best status that a job with this finding can get."""
    message: str
    advice: str
    """What to try next."""


class Verdict(Part):
    status: Status
    summary: str
    findings: list[Finding]
    """The gravest finding comes first."""


class Trace(Part):
    """One quantity along each chain. R-hat and ESS are null if it is stuck or the draws are few."""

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
    """R-hat and ESS of the log density and of some predicted quantities."""

    steps: list[int]
    """The step at which each draw of a trace was kept."""
    single_chain: bool
    """With a single chain, R-hat compares parts of it, which is the weaker test."""
    quantities: int
    stuck_quantities: int
    """How many quantities never change within some chain."""
    stuck_chains: list[int]
    """The chains whose draws are all one point."""
    rhat: Spread | None
    rhat_limit: float | None
    """The highest R-hat that the verdict accepts. It is higher where few draws make R-hat noisy."""
    ess_bulk: Spread | None
    ess_tail: Spread | None
    log_density: Trace
    worst: list[Trace]
    """The predicted quantities with the highest R-hat."""
    ess_limits: tuple[int, int] | None = None
    """The least bulk and tail ESS that the verdict accepts."""
    nested_rhat: Spread | None = None
    """For many chains that share their starts, in place of R-hat if they are too short for that."""
    nested_rhat_of_log_density: float | None = None


class KineticTemperature(Part):
    target: float
    means: list[float]
    """Each chain's mean kinetic temperature at the kept steps."""
    standard_errors: list[float]


class ToleranceCheck(Part):
    """How far each draw's predictions move, in total variation, when ODEs are solved better."""

    draws: int
    examples: int
    mean_change: float
    max_change: float


class AbsurdDraws(Part):
    """The draws whose error on the training data is many times a constant's."""

    checked: int
    count: int
    chains: list[int]
    first_step: int
    worst_ratio: float
    """The largest error of a draw, divided by a constant's."""


class Transitions(Part):
    """What happened in the steps after burn-in. Each list has an entry for each chain."""

    steps: int
    diverging: list[int]
    """How many steps met a leap in energy, or a solve that failed."""
    failed_solves: list[int]
    acceptance_rate: list[float] | None = None
    """For a sampler with a Metropolis test. Only NUTS has `n_steps` and `reached_max_depth`."""
    n_steps: list[float] | None = None
    """The mean number of gradients in a step."""
    reached_max_depth: list[int] | None = None
    energy_error: list[float] | None = None
    """For MCLMC: the mean square of a step's change in energy, for each parameter."""
    narrowest: list[float] | None = None
    """For MCLMC: the draws' deviation over the posterior's, in the direction of most curvature."""


class Mode(Part):
    """One of several distinct modes of the posterior that the warm start found."""

    peak: dict[str, float]
    """The values at the mode of the parameters that all series share."""
    estimated_share: float
    """The mode's share of the posterior's mass, by Laplace's approximation."""
    shares_of_draws: list[float]
    """For each chain, the share of its draws that lie in this mode."""


class Diagnostics(Part):
    """The evidence on whether the draws are a sample of the posterior."""

    mixing: Mixing | None = None
    """Null for an optimiser."""
    kinetic_temperature: KineticTemperature | None = None
    """Null for a sampler without momentum."""
    widenings: list[float | None] | None = None
    """For each chain of a stochastic-gradient sampler, its draws' deviation over the posterior's,
    in the direction where that is largest. Null for a chain whose steps are unstable there."""
    tolerance: ToleranceCheck | None = None
    """Null for a model that solves no ODE."""
    absurd_draws: AbsurdDraws | None = None
    """Null if every draw that was checked is sound."""
    transitions: Transitions | None = None
    """Null unless the chains count their diverging steps, as those of a dynamics job do."""
    modes: list[Mode] = []
    """Empty unless the warm start found several modes."""
    failures: list[str] = []
    """Why any other part of the report is missing."""


class Divergence(Part):
    """A chain blew up at `step`, and the job went back to its checkpoint at step `back_to`."""

    chain: int
    step: int
    back_to: int
    cause: str


class Interval(Part):
    level: float
    """The probability of a central interval of the draws' mixture."""
    coverage: float
    """The share of the true values that lie in that interval."""


class ParameterSummary(Part):
    """The marginal posterior of one named parameter."""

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
    """A histogram over `edges`, which leave out the outermost half percent on each side."""


class Loo(Part):
    """How well each fitted observation would be predicted if it were left out of the fit."""

    elpd: float
    """The sum of their log densities. Higher is better."""
    se: float
    """The standard error of that sum."""
    p_loo: float
    """The effective number of parameters."""
    observations: int
    draws: int
    pareto_k_limit: float
    unreliable: int
    """How many observations have a Pareto k above the limit, and so too high an estimate."""
    fingerprint: str
    """Two reports have the same one if they are of the same observations, in the same order."""
    pointwise: list[float]
    pareto_k: list[float]


class Scope(Part):
    """What a report was made from."""

    step: int
    """The step of the newest draw when the report was made."""
    draws: int
    """How many draws each chain had stored by then."""
    chains: int
    description: str
    """Which draws and examples were used, in words."""


class Evaluation(Part):
    """A report as it is stored. A kind of job may narrow `scores` and add fields in a subclass."""

    format_version: int = FORMAT_VERSION
    final: bool
    scope: Scope
    draws: int
    """How many draws of each chain were scored."""
    thin: int
    """The scored draws are every `thin`-th stored one, from the first."""
    diagnostics: Diagnostics
    verdict: Verdict
    scores: Mapping[str, Any]
    """By the name of the split. Each split's scores include its number of `examples`."""
    parameters: dict[str, ParameterSummary] | None = None
    """Null for a network, whose single weights mean nothing."""
