"""Observations about a state, over all draws. Arrays of states are shaped [draw, time]."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from bnode.posterior.predict.predictions import Floats
from bnode.spec.dynamics.model import Noise

# The 5% quantile of this many is then off by about a fiftieth of the noise's deviation.
MIN_SAMPLES = 8000
TINY, MAX_MEAN = 1e-300, 1e15


def samples_a_draw(draws: int) -> int:
    return math.ceil(MIN_SAMPLES / draws)


def simulate(noise: Noise, states: Floats, scales: Floats) -> Iterator[Floats]:
    """For each time, sorted observations: the same number from each draw that has a state there.

    Every time gets the same random numbers, so bands are smooth, and do not depend on which other
    times were asked for.
    """
    shape = len(states), samples_a_draw(len(states))
    shares = (np.random.default_rng(0).permutation(math.prod(shape)) + 0.5) / math.prod(shape)
    scatter = _scatter(noise, shares.reshape(shape), scales)
    for column in states.T:
        known = np.isfinite(column)
        state = column[known, None]
        if noise.counts:
            means = (state * scatter[known]).clip(0, MAX_MEAN)
            samples = np.random.default_rng(1).poisson(means).astype(np.float64)
        else:
            samples = (
                state * scatter[known] if noise.type == "lognormal" else state + scatter[known]
            )
        yield np.sort(samples, axis=None)


def _scatter(noise: Noise, shares: Floats, scales: Floats) -> Floats:
    """What the state is added to or multiplied by."""
    match noise.type:
        case "poisson":
            return np.ones_like(shares)
        case "negative_binomial":
            return np.asarray(stats.gamma.ppf(shares, scales**-2, scale=scales**2))
        case "student_t":
            return np.asarray(scales * stats.t.ppf(shares, noise.degrees_of_freedom))
    errors: Floats = scales * stats.norm.ppf(shares)
    return np.exp(errors) if noise.type == "lognormal" else errors


def expectation(noise: Noise, states: Floats, scales: Floats) -> Floats:
    if noise.type == "lognormal":
        return states * np.exp(scales**2 / 2)
    return states.clip(min=0) if noise.counts else states


def log_density(noise: Noise, states: Floats, scales: Floats, seen: Floats) -> Floats:
    """Of each observation under each draw."""
    positive = states.clip(min=TINY)
    match noise.type:
        case "normal":
            found = stats.norm.logpdf(seen, states, scales)
        case "lognormal":
            found = stats.lognorm.logpdf(seen, scales, scale=positive)
        case "student_t":
            found = stats.t.logpdf(seen, noise.degrees_of_freedom, states, scales)
        case "poisson":
            found = stats.poisson.logpmf(seen, positive)
        case "negative_binomial":
            found = stats.nbinom.logpmf(seen, scales**-2, 1 / (1 + positive * scales**2))
    return np.where(np.isnan(found), -np.inf, found)


def deviation(noise: Noise, states: Floats, scales: Floats) -> Floats:
    """Roughly, and never 0."""
    if noise.counts:
        return np.sqrt(1 + abs(states) + (scales * states) ** 2)
    return scales * (abs(states) + TINY if noise.type == "lognormal" else np.ones_like(states))
