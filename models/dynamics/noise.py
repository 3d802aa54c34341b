"""The families of observation noise. Sampling, forecasts and scores all use these definitions.

A family's density is written once, with its derivatives, in the compiled `log_likelihood`. The
sampler calls that directly. A `NoiseFamily` calls it for arrays, and adds the rest of the family:
the density's constant, the mean, the deviation, and how to simulate an observation.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special, stats

from bnode.models.dynamics.likelihood import LOG_ROOT_TWO_PI, Kind, log_likelihoods
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.spec.dynamics.noise import Noise

# The 5% quantile of this many simulated observations is off by about a fiftieth of a deviation.
MIN_SAMPLES = 8000
TINY, MAX_MEAN = 1e-300, 1e15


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
        log_likelihoods(self.kind.value, flat, found.reshape(-1))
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

    def sample(self, states: Floats, scales: Floats, random: np.random.Generator) -> Floats:
        """An observation of each of one draw's `states`, which are shaped [time]."""
        errors = self.errors(random.uniform(TINY, 1, (1, len(states))), scales[None])
        return self.observe(states[None], errors).ravel()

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
        return self._count(states * errors, np.random.default_rng(1))

    def sample(self, states: Floats, scales: Floats, random: np.random.Generator) -> Floats:
        (errors,) = self.errors(random.uniform(TINY, 1, (1, len(states))), scales[None])
        return np.where(
            np.isnan(states), np.nan, self._count(np.nan_to_num(states) * errors, random)
        )

    def _count(self, means: Floats, random: np.random.Generator) -> Floats:
        return random.poisson(means.clip(0, MAX_MEAN)).astype(np.float64)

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
