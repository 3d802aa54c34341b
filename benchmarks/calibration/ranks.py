"""The ranks of true values among their draws, and a test of whether those ranks are uniform.

If the truth is drawn from the prior and the data from the model, then the truth is one more draw
from the posterior, and its rank among the others is uniform. That stays so when runs are chosen by
their data, as a verdict chooses them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

PASSING = ("converged", "converged_with_caveats")
# Ranks are among this many evenly spaced draws, since neighbouring ones are correlated.
RANKED_DRAWS = 99
LEVEL = 0.9


class Run(NamedTuple):
    """One job on one simulated data set."""

    truths: Mapping[str, float]
    """By the name of a quantity, the value from which the data were simulated."""
    draws: Mapping[str, ArrayLike]
    """By the same names, the job's draws of it, chain after chain."""
    verdict: str
    """The status of the job's verdict."""


Model = Callable[[int], Run]
"""From a seed, draws the truth from the prior, simulates data, and fits them."""


class Calibration(NamedTuple):
    """Of one quantity, over the runs that passed."""

    coverage: float
    """The share of the true values within their central interval of probability `LEVEL`."""
    p_place: float
    """The p-value of the Cramér-von Mises test of the ranks. It is small if the draws are off."""
    p_width: float
    """The same for the ranks' distances from the middle, which show draws too wide or narrow."""


def passed(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.verdict in PASSING]


def calibrate(runs: Sequence[Run]) -> dict[str, Calibration]:
    """For each quantity. Nothing if fewer than two runs passed."""
    if len(runs := passed(runs)) < 2:
        return {}
    generator = np.random.default_rng(0)
    return {
        name: _test(np.array([_rank(run.truths[name], run.draws[name], generator) for run in runs]))
        for name in runs[0].truths
    }


def _rank(truth: float, draws: ArrayLike, generator: np.random.Generator) -> float:
    """Spread at random over its step, so that it is uniform on (0, 1) for any number of draws."""
    every = np.ravel(draws)
    spaced = every[np.linspace(0, len(every) - 1, min(len(every), RANKED_DRAWS), dtype=int)]
    return float((spaced < truth).sum() + generator.random()) / (len(spaced) + 1)


def _test(ranks: NDArray[np.float64]) -> Calibration:
    distances = abs(2 * ranks - 1)
    place, width = (stats.cramervonmises(each, "uniform").pvalue for each in (ranks, distances))
    return Calibration(float(np.mean(distances < LEVEL)), float(place), float(width))
