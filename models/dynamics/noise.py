"""The families of observation noise. Sampling, forecasts and scores all use these definitions.

A family's density is written once, with its derivatives, in the compiled `log_likelihood`. The
sampler calls that directly. A `NoiseFamily` calls it for arrays, and adds the rest of the family:
the density's constant, the mean, the deviation, and how to simulate an observation.
"""

import math
from collections.abc import Iterator
from enum import IntEnum, auto

import numpy as np
from scipy import special, stats

from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.runtime.jit import inner, kernel
from bnode.spec.dynamics.model import Noise

# From here up, three terms of Stirling's series are exact to 1e-12.
STIRLING_FROM = 20
# The 5% quantile of this many simulated observations is off by about a fiftieth of a deviation.
MIN_SAMPLES = 8000
TINY, MAX_MEAN = 1e-300, 1e15
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Below this, the normal's tail would soon underflow, and its asymptotic series is exact to 1e-8.
FAR_TAIL = -35.0


class Kind(IntEnum):
    """How compiled code tells the families apart."""

    NORMAL = auto()
    PROPORTIONAL = auto()
    COMBINED = auto()
    LOGNORMAL = auto()
    STUDENT_T = auto()
    POISSON = auto()
    NEGATIVE_BINOMIAL = auto()


@inner
def log_likelihood(
    kind: int, seen: float, side: int, state: float, scale: float, other: float
) -> tuple[float, float, float, float]:
    """An observation's log density, and its derivatives by the state, the scale and `other`.

    It leaves out `NoiseFamily.log_constant`, and is not finite if the observation is impossible.

    Args:
        kind: The family.
        seen: The observation, or its limit if it is censored.
        side: 1 if the observation is somewhere below `seen`, -1 if above, and 0 if it is exact.
        state: The value that is observed.
        scale: The noise's scale.
        other: The proportional part of combined noise, or the degrees of freedom of Student's t.
    """
    if kind >= Kind.STUDENT_T:
        return (*_other_likelihood(kind, seen, state, scale, other), 0.0)
    if side and (
        state == 0 if kind == Kind.PROPORTIONAL else kind == Kind.LOGNORMAL and state <= 0
    ):
        return 0.0 if side * seen > 0 else -math.inf, 0.0, 0.0, 0.0
    if kind == Kind.LOGNORMAL:
        term, grad_mean, grad_scale = _normal(math.log(seen / state) / scale, side, scale)
        return term, grad_mean / state, grad_scale, 0.0
    if kind == Kind.NORMAL:
        return (*_normal((seen - state) / scale, side, scale), 0.0)
    additive, share = (scale, other) if kind == Kind.COMBINED else (0.0, scale)
    deviation = math.hypot(additive, share * state)
    term, grad_mean, grad_deviation = _normal((seen - state) / deviation, side, deviation)
    grad_mean += grad_deviation * share * share * state / deviation
    grad_share = grad_deviation * share * state * state / deviation
    grad_scale = grad_deviation * additive / deviation if kind == Kind.COMBINED else grad_share
    return term, grad_mean, grad_scale, grad_share if kind == Kind.COMBINED else 0.0


@inner
def _normal(z: float, side: int, deviation: float) -> tuple[float, float, float]:
    """The normal's log density or log tail, and its derivatives by the mean and the deviation."""
    if not side:
        return -z * z / 2 - math.log(deviation), z / deviation, (z * z - 1) / deviation
    inward = side * z
    if inward > FAR_TAIL:
        tail = math.log(math.erfc(-inward / math.sqrt(2)) / 2)
        hazard = math.exp(-z * z / 2 - LOG_ROOT_TWO_PI - tail)
    else:
        hazard = -inward / (1 - (1 - 3 / (z * z)) / (z * z))
        tail = -z * z / 2 - LOG_ROOT_TWO_PI - math.log(hazard)
    return tail, -side * hazard / deviation, -inward * hazard / deviation


@inner
def _other_likelihood(
    kind: int, seen: float, state: float, scale: float, degrees: float
) -> tuple[float, float, float]:
    """As `log_likelihood`, for the families that are not made from the normal."""
    if kind == Kind.STUDENT_T:
        z = (seen - state) / scale
        pull = (degrees + 1) * z / (degrees + z * z)
        log_density = -(degrees + 1) / 2 * math.log1p(z * z / degrees) - math.log(scale)
        return log_density, pull / scale, (pull * z - 1) / scale
    # A state that decays to 0 may pass it by the solver's tolerance, and then gives no counts.
    if state <= 0:
        return 0.0 if seen == 0 else -math.inf, 0.0, 0.0
    if kind == Kind.POISSON:
        return seen * math.log(state) - state, seen / state - 1, 0.0
    size = 1 / (scale * scale)
    rising, grad_size = _log_rising(size, seen)
    excess, share = math.log1p(state / size), (size + seen) / (size + state)
    grad_size += share * state / size - excess
    log_density = rising + seen * math.log(state) - (size + seen) * excess
    return log_density, seen / state - share, -2 * size / scale * grad_size


@inner
def _log_rising(size: float, count: float) -> tuple[float, float]:
    """log Γ(size + count) − log Γ(size) − count log size, and its derivative by the size.

    A difference of `lgamma`s would be all rounding error where the noise is nearly Poisson's.
    """
    value = slope = 0.0
    low = size
    while low < STIRLING_FROM:
        value -= math.log1p(count / low)
        slope += count / (low * (low + count))
        low += 1
    high, growth = low + count, math.log1p(count / low)
    value += (high - 0.5) * growth - count + count * math.log(low / size)
    slope += growth - count / size + count / (2 * low * high)
    for x, sign in ((high, 1.0), (low, -1.0)):
        r = 1 / (x * x)
        value += sign * (1 / 12 - r * (1 / 360 - r / 1260)) / x
        slope -= sign * (1 / 12 - r * (1 / 120 - r / 252)) * r
    return value, slope


@kernel
def _tabulate(kind: int, given: Floats, results: Floats) -> None:
    """`given` has a row for each of `log_likelihood`'s arguments after the kind."""
    for i in range(len(results)):
        seen, side, state = given[0, i], int(given[1, i]), given[2, i]
        results[i] = log_likelihood(kind, seen, side, state, given[3, i], given[4, i])[0]


class NoiseFamily:
    """How observations scatter about a state. Unless a subclass says otherwise, noise is added.

    In every method `states` are shaped [draw, time], `scales` [draw, scale] and `seen` [time].
    """

    kind: Kind
    least_state = -math.inf
    """A lower state is scored as this one, so that a poor forecast still has a finite score."""
    log_shift: float | None = None
    """If the noise grows with the state, it hardly does so in log(state + log_shift)."""

    def __init__(self, noise: Noise) -> None:
        self.degrees, self.counts = float(noise.degrees_of_freedom or 0), noise.counts

    def log_density(
        self, states: Floats, scales: Floats, seen: Floats, sides: Integers | int = 0
    ) -> Floats:
        """The log density of each observation under each draw. It is −∞ where a state is NaN."""
        other = scales[..., 1:] if scales.shape[-1] > 1 else self.degrees
        given = np.broadcast_arrays(
            seen, sides, states.clip(min=self.least_state), scales[..., :1], other
        )
        flat, found = np.array(given, np.float64).reshape(len(given), -1), np.empty(given[0].shape)
        _tabulate(self.kind.value, flat, found.reshape(-1))
        return np.where(
            np.isnan(found), -np.inf, found + np.where(sides, 0, self.log_constant(seen))
        )

    def cumulative(self, states: Floats, scales: Floats, seen: Floats) -> Floats:
        """The probability of an observation up to `seen`, under each draw."""
        return np.asarray(special.ndtr((seen - states) / self.deviation(states, scales)))

    def simulate(self, states: Floats, scales: Floats) -> Iterator[Floats]:
        """For each time, sorted observations: `samples_per_draw` from each draw with a state there.

        Every time gets the same random numbers, so bands are smooth, and do not depend on which
        other times were asked for.
        """
        shape = len(states), samples_per_draw(len(states))
        shares = (np.random.default_rng(0).permutation(math.prod(shape)) + 0.5) / math.prod(shape)
        errors = self.errors(shares.reshape(shape), scales)
        for column in states.T:
            known = np.isfinite(column)
            yield np.sort(self.observe(column[known, None], errors[known]), axis=None)

    def log_constant(self, seen: Floats) -> Floats | float:
        """The part of the log density that depends on neither the state nor the scale."""
        raise NotImplementedError

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        """The errors at the quantiles `shares`, which are shaped [draw, sample]."""
        raise NotImplementedError

    def observe(self, states: Floats, errors: Floats) -> Floats:
        return states + errors

    def mean(self, states: Floats, scales: Floats) -> Floats:
        return states

    def deviation(self, states: Floats, scales: Floats) -> Floats:
        """Roughly an observation's standard deviation, and never 0."""
        return scales * np.ones_like(states)


class NormalNoise(NoiseFamily):
    kind = Kind.NORMAL

    def log_constant(self, seen: Floats) -> float:
        return -LOG_ROOT_TWO_PI

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        return np.asarray(scales * stats.norm.ppf(shares))


class ProportionalNoise(NormalNoise):
    kind = Kind.PROPORTIONAL

    def observe(self, states: Floats, errors: Floats) -> Floats:
        return states + abs(states) * errors

    def deviation(self, states: Floats, scales: Floats) -> Floats:
        return scales * (abs(states) + TINY)


class CombinedNoise(NormalNoise):
    """Its two scales are those of an added error and of a proportional one."""

    kind = Kind.COMBINED

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        """With a last axis for the two scales."""
        return np.asarray(scales[:, None] * stats.norm.ppf(shares)[..., None])

    def observe(self, states: Floats, errors: Floats) -> Floats:
        added, proportional = errors[..., 0], errors[..., 1]
        return states + np.copysign(np.hypot(added, proportional * states), added)

    def deviation(self, states: Floats, scales: Floats) -> Floats:
        return np.hypot(scales[:, :1], scales[:, 1:] * states)


class StudentTNoise(NoiseFamily):
    kind = Kind.STUDENT_T

    def log_constant(self, seen: Floats) -> float:
        return float(stats.t.logpdf(0, self.degrees))

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        return np.asarray(scales * stats.t.ppf(shares, self.degrees))

    def cumulative(self, states: Floats, scales: Floats, seen: Floats) -> Floats:
        return np.asarray(special.stdtr(self.degrees, (seen - states) / scales))


class LogNormalNoise(NoiseFamily):
    """The state is the median, and is multiplied by the error."""

    kind, least_state, log_shift = Kind.LOGNORMAL, TINY, 0.0

    def log_constant(self, seen: Floats) -> Floats:
        return -np.log(seen) - LOG_ROOT_TWO_PI

    def cumulative(self, states: Floats, scales: Floats, seen: Floats) -> Floats:
        return np.asarray(special.ndtr((np.log(seen) - np.log(states.clip(min=TINY))) / scales))

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        return np.asarray(np.exp(scales * stats.norm.ppf(shares)))

    def observe(self, states: Floats, errors: Floats) -> Floats:
        return states * errors

    def mean(self, states: Floats, scales: Floats) -> Floats:
        return states * np.exp(scales**2 / 2)

    def deviation(self, states: Floats, scales: Floats) -> Floats:
        return scales * (abs(states) + TINY)


class PoissonNoise(NoiseFamily):
    """A count whose mean is the state. Its scale is 0."""

    kind, least_state, log_shift = Kind.POISSON, TINY, 1.0

    def log_constant(self, seen: Floats) -> Floats:
        return np.asarray(-special.gammaln(seen + 1))

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        return np.ones_like(shares)

    def cumulative(self, states: Floats, scales: Floats, seen: Floats) -> Floats:
        return np.asarray(stats.poisson.cdf(seen, states.clip(min=TINY)))

    def observe(self, states: Floats, errors: Floats) -> Floats:
        means = (states * errors).clip(0, MAX_MEAN)
        return np.random.default_rng(1).poisson(means).astype(np.float64)

    def mean(self, states: Floats, scales: Floats) -> Floats:
        return states.clip(min=0)

    def deviation(self, states: Floats, scales: Floats) -> Floats:
        return np.sqrt(1 + abs(states) + (scales * states) ** 2)


class NegativeBinomialNoise(PoissonNoise):
    """A Poisson count whose mean is the state times a gamma error of deviation `scale`."""

    kind = Kind.NEGATIVE_BINOMIAL

    def errors(self, shares: Floats, scales: Floats) -> Floats:
        return np.asarray(stats.gamma.ppf(shares, scales**-2, scale=scales**2))

    def cumulative(self, states: Floats, scales: Floats, seen: Floats) -> Floats:
        chance = 1 / (1 + states.clip(min=TINY) * scales**2)
        return np.asarray(stats.nbinom.cdf(seen, scales**-2, chance))


FAMILIES: dict[str, type[NoiseFamily]] = {
    "normal": NormalNoise,
    "proportional": ProportionalNoise,
    "combined": CombinedNoise,
    "student_t": StudentTNoise,
    "lognormal": LogNormalNoise,
    "poisson": PoissonNoise,
    "negative_binomial": NegativeBinomialNoise,
}


def noise_family(noise: Noise) -> NoiseFamily:
    return FAMILIES[noise.type](noise)


def samples_per_draw(draws: int) -> int:
    return math.ceil(MIN_SAMPLES / draws)
