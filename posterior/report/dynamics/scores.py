"""Scores observations against the draws' paths, and looks for single draws that blew up."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bnode.data.dynamics.observations import Measurements, Observations
from bnode.models.dynamics.noise import NoiseFamily
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import LEVELS, absurd_among, choose_rows, constant_scores
from bnode.posterior.report.dynamics.schema import SeriesScores, StateScores
from bnode.posterior.report.schema import AbsurdDraws, Interval

HEADLINE_LEVEL = 0.9
# Each draw is tried on this many series, to see whether it is absurd.
TRIED_SERIES = 5
# What is scored of one observation. `covered` says whether each of the intervals holds it.
FIGURES = np.dtype(
    [(name, np.float64) for name in ("square", "nll", "crps", "blind_square", "blind_crps")]
    + [("covered", np.float64, len(LEVELS))]
)


def score(
    system: DrawnSystem, measurements: Measurements, seen: Observations, check: Callable[[], None]
) -> SeriesScores:
    """Scores the observations `seen`. `check` is called often, and may raise in order to stop."""
    names, fitted = list(system.spec.data.observe), measurements.fitted
    figures, draws, failed = np.zeros(len(seen.times), FIGURES), 0, 0
    for index in np.unique(seen.series).tolist():
        check()
        rows = np.flatnonzero(seen.series == index)
        paths = system.paths(index, measurements.series[index], seen.times[rows])
        draws, failed = len(paths.states[names[0]]), max(failed, len(paths.failures))
        for column in np.unique(seen.states[rows]):
            name, own = names[column], seen.states[rows] == column
            predicted = system.equations.noises[name], paths.states[name][:, own], paths.noise[name]
            figures[rows[own]] = _figures(*predicted, seen.values[rows[own]])
    states = {}
    for column in np.unique(seen.states):
        known, own = fitted.values[fitted.states == column, None], seen.states == column
        blind = constant_scores(known, seen.values[own, None])
        figures["blind_square"][own], figures["blind_crps"][own] = blind.rmse**2, blind.crps
        states[names[column]] = _summary(figures[own])
    return SeriesScores(**dict(_summary(figures)), draws=draws, failed_draws=failed, states=states)


def crps(ordered: Floats, value: float) -> float:
    """The CRPS, E|X − y| − E|X − X′| / 2, for X and X′ drawn from the sorted samples."""
    ranks = 2 * np.arange(len(ordered)) + 1 - len(ordered)
    return float(np.abs(ordered - value).mean() - ranks @ ordered / len(ordered) ** 2)


def _figures(noise: NoiseFamily, states: Floats, scales: Floats, seen: Floats) -> NDArray[np.void]:
    """The `FIGURES` of each observation, from the draws that have a state at its time."""
    figures, solved = np.zeros(len(seen), FIGURES), np.isfinite(states).sum(axis=0)
    with np.errstate(all="ignore"):
        figures["square"] = (np.nansum(noise.mean(states, scales), axis=0) / solved - seen) ** 2
        figures["nll"] = np.log(solved) - logsumexp(noise.log_density(states, scales, seen), axis=0)
    figures["crps"], tails = math.nan, (1 - np.array(LEVELS)) / 2
    for row, value, samples in zip(figures, seen, noise.simulate(states, scales), strict=True):
        if len(samples):
            inward = (tails * len(samples)).astype(int)
            row["crps"] = crps(samples, value)
            row["covered"] = (samples[inward] <= value) & (value <= samples[-1 - inward])
    return figures


def _summary(figures: NDArray[np.void]) -> StateScores:
    coverage = dict(zip(LEVELS, figures["covered"].mean(axis=0), strict=True))
    return StateScores(
        examples=len(figures),
        rmse=math.sqrt(figures["square"].mean()),
        blind_rmse=math.sqrt(figures["blind_square"].mean()),
        nll=figures["nll"].mean(),
        crps=figures["crps"].mean(),
        blind_crps=figures["blind_crps"].mean(),
        coverage=coverage[HEADLINE_LEVEL],
        intervals=[Interval(level=level, coverage=share) for level, share in coverage.items()],
    )


def find_absurd_draws(
    system: DrawnSystem,
    data: Measurements,
    seen: Observations,
    check: Callable[[], None],
    steps: list[int],
) -> AbsurdDraws | None:
    """Tries each draw, from these `steps` of each chain, on a few series. None if all are sound."""
    spec, noises, series = system.spec, system.equations.noises, np.unique(seen.series)
    ratios = np.zeros(spec.sampler.chains * len(steps))
    for index in series[choose_rows(len(series), TRIED_SERIES)].tolist():
        check()
        own = seen.take(seen.series == index)
        paths = system.paths(index, data.series[index], own.times)
        for column, name in enumerate(spec.data.observe):
            every, here = seen.values[seen.states == column], own.states == column
            if here.any() and np.ptp(every):
                drawn = noises[name], paths.states[name][:, here], paths.noise[name]
                ratios = np.fmax(ratios, _error_ratios(*drawn, own.values[here], every))
    draws = product(range(spec.sampler.chains), steps)
    return absurd_among(dict(zip(draws, ratios.tolist(), strict=True)))


def _error_ratios(
    noise: NoiseFamily, states: Floats, scales: Floats, seen: Floats, every: Floats
) -> Floats:
    """Each draw's RMSE, its noise included, over the deviation of `every` value of the state.

    Noise that grows with the state is taken on a scale where it does not, since a sound draw of
    such a model may be several times too high.
    """
    with np.errstate(all="ignore"):
        spread = noise.deviation(states, scales)
        if (shift := noise.log_shift) is not None:
            states, seen, every = (values.clip(min=0) + shift for values in (states, seen, every))
            spread, (states, seen, every) = spread / states, map(np.log, (states, seen, every))
        ratios: Floats = np.sqrt(((states - seen) ** 2 + spread**2).mean(axis=1)) / every.std()
    return ratios
