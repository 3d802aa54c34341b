"""Scores observations against the draws' paths, and looks for single draws that blew up."""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bnode.data.dynamics.observations import Observations
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import LEVELS, absurd_among, choose_rows, constant_scores
from bnode.posterior.report.dynamics.predicted import Predicted, Predictions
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


def score(predictions: Predictions, fitted: Observations) -> SeriesScores | None:
    """Scores the exact observations, if there are any, beside a constant from those `fitted`."""
    figures = {}
    for part in predictions.exact():
        known = fitted.values[fitted.columns == part.seen.columns[0], None]
        blind = constant_scores(known, part.seen.values[:, None])
        figures[part.name] = own = _figures(part)
        own["blind_square"], own["blind_crps"] = blind.rmse**2, blind.crps
    if not figures:
        return None
    return SeriesScores(
        **dict(_summary(np.concatenate(list(figures.values())))),
        draws=len(predictions.parts[0].values),
        failed_draws=predictions.failed_draws,
        states={name: _summary(own) for name, own in figures.items()},
    )


def crps(ordered: Floats, value: float) -> float:
    """The CRPS, E|X − y| − E|X − X′| / 2, for X and X′ drawn from the sorted samples."""
    ranks = 2 * np.arange(len(ordered)) + 1 - len(ordered)
    return float(np.abs(ordered - value).mean() - ranks @ ordered / len(ordered) ** 2)


def _figures(part: Predicted) -> NDArray[np.void]:
    """The `FIGURES` of each observation, from the draws that have a state at its time."""
    noise, states, scales, seen = part.noise, part.values, part.scales, part.seen.values
    figures, solved = np.zeros(len(seen), FIGURES), np.isfinite(states).sum(axis=0)
    with np.errstate(all="ignore"):
        figures["square"] = (np.nansum(noise.mean(states, scales), axis=0) / solved - seen) ** 2
        figures["nll"] = np.log(solved) - logsumexp(part.log_likelihood(), axis=0)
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
    predictions: Predictions, chains: int, steps: list[int]
) -> AbsurdDraws | None:
    """Tries each draw, from these `steps` of each chain, on a few series. None if all are sound."""
    ratios = np.zeros(chains * len(steps))
    for part in predictions.exact():
        series = np.unique(part.seen.series) if np.ptp(part.seen.values) else np.zeros(0, int)
        for index in series[choose_rows(len(series), TRIED_SERIES)]:
            own = part.take(part.seen.series == index)
            ratios = np.fmax(ratios, _error_ratios(own, part.seen.values))
    return absurd_among(dict(zip(product(range(chains), steps), ratios.tolist(), strict=True)))


def _error_ratios(part: Predicted, every: Floats) -> Floats:
    """Each draw's RMSE, its noise included, over the deviation of `every` value of the state.

    Noise that grows with the state is taken on a scale where it does not, since a sound draw of
    such a model may be several times too high.
    """
    noise, states, scales, seen = part.noise, part.values, part.scales, part.seen.values
    with np.errstate(all="ignore"):
        spread = noise.deviation(states, scales)
        if (shift := noise.log_shift) is not None:
            states, seen, every = (values.clip(min=0) + shift for values in (states, seen, every))
            spread, (states, seen, every) = spread / states, map(np.log, (states, seen, every))
        ratios: Floats = np.sqrt(((states - seen) ** 2 + spread**2).mean(axis=1)) / every.std()
    return ratios
