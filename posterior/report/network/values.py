"""Scores a regression's draws, a block of examples at a time."""

import math
from collections import deque

import numpy as np
from scipy.special import ndtr

from bnode.posterior.predict.network.forecasts import (
    Predict,
    Uncertainty,
    ValueForecast,
    ValueMixture,
    ensemble_sizes,
    joined,
)
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import LEVELS, constant_scores, mean_absolute_normal
from bnode.posterior.report.network.draws import Subset, blocks, rows_of
from bnode.posterior.report.network.schema import ValueFigures, ValueScores
from bnode.posterior.report.schema import Interval

# The CRPS has a term for each pair of draws at each true value. Past this many terms, it is
# estimated by pairing each draw with a few others only.
MAX_PAIR_TERMS = 5_000_000
MIN_PARTNERS = 8


def score_values(
    predict: Predict, draws: int, subset: Subset, training_labels: Floats
) -> tuple[ValueScores, Uncertainty]:
    """The scores of the mixture of `draws` forecasts, and its uncertainty about each example."""
    partners = max(MIN_PARTNERS, MAX_PAIR_TERMS // (draws * subset.labels.size))
    alone, together = np.zeros((draws, 3)), {size: np.zeros(3) for size in ensemble_sizes(draws)}
    covered, uncertainties = np.zeros(len(LEVELS)), []
    for rows in blocks(len(subset), ValueMixture.BLOCK_VALUES // subset.labels.shape[1]):
        mixture = _ScoredMixture(subset.labels[rows], partners)
        for size, forecast in enumerate(predict(rows_of(subset.inputs, rows)), start=1):
            alone[size - 1] += mixture.add_and_score(forecast)
            if size in together:
                together[size] += mixture.sums()
        covered += mixture.covered()
        uncertainties.append(mixture.uncertainty())

    by_draws = [_figures(size, sums / len(subset)) for size, sums in together.items()]
    blind = constant_scores(training_labels, subset.labels)
    scores = ValueScores(
        **dict(by_draws[-1]),
        examples=len(subset),
        blind_nll=blind.nll,
        blind_rmse=blind.rmse,
        blind_crps=blind.crps,
        single_draw=_figures(1, alone / len(subset)),
        by_draws=by_draws,
        intervals=[
            Interval(level=level, coverage=count / subset.labels.size)
            for level, count in zip(LEVELS, covered, strict=True)
        ],
    )
    return scores, joined(uncertainties)


class _ScoredMixture(ValueMixture):
    """A mixture that sums its squared error, its NLL and its CRPS over the examples.

    CRPS = E|X − y| − E|X − X′| / 2, for X and X′ drawn independently from the mixture.
    """

    def __init__(self, labels: Floats, partners: int) -> None:
        super().__init__()
        self._labels = labels
        self._recent: deque[ValueForecast] = deque(maxlen=partners)
        self._log_total = np.full(len(labels), -np.inf)
        self._total_below = np.zeros(labels.shape)
        self._to_truth = self._within_draws = self._between_draws = 0.0
        self._pairs = 0

    def add_and_score(self, forecast: ValueForecast) -> Floats:
        """Adds a draw to the mixture, and returns the three sums of that draw alone."""
        self.add(forecast)
        errors, log_density = self._labels - forecast.means, forecast.log_density(self._labels)
        self._log_total = np.logaddexp(self._log_total, log_density)
        self._total_below += ndtr(errors / forecast.noise)
        to_truth = _total_distance(errors, forecast.noise)
        within = len(errors) * forecast.noise.mean() * 2 / math.sqrt(math.pi)
        self._to_truth += to_truth
        self._within_draws += within
        if self._recent:
            gaps = np.stack([other.means for other in self._recent]) - forecast.means
            noise = np.hypot([np.atleast_2d(other.noise) for other in self._recent], forecast.noise)
            self._between_draws += _total_distance(gaps, noise)
            self._pairs += len(self._recent)
        self._recent.append(forecast)
        return _sums(errors, log_density, to_truth - within / 2)

    def sums(self) -> Floats:
        draws, between = self.draws, self._between_draws / max(self._pairs, 1)
        spread = (self._within_draws / draws + (draws - 1) * between) / draws
        crps = self._to_truth / draws - spread / 2
        return _sums(self._labels - self.mean, self._log_total - math.log(draws), crps)

    def covered(self) -> list[int]:
        """For each of `LEVELS`, how many true values lie in the mixture's central interval."""
        offsets = np.abs(self._total_below / self.draws - 0.5)
        return [int((offsets <= level / 2).sum()) for level in LEVELS]


def _total_distance(mean: Floats, deviation: Floats) -> float:
    """E|Z| for normal Z, averaged over the targets on the last axis and summed over the rest."""
    return float(mean_absolute_normal(mean, deviation).sum() / mean.shape[-1])


def _sums(errors: Floats, log_density: Floats, crps: float) -> Floats:
    return np.array([np.square(errors).mean(axis=1).sum(), -log_density.sum(), crps])


def _figures(draws: int, means: Floats) -> ValueFigures:
    """RMSE, NLL and CRPS from the three means over the examples, averaged over any draws."""
    squares, nll, crps = means.T
    return ValueFigures(draws=draws, rmse=np.sqrt(squares).mean(), nll=nll.mean(), crps=crps.mean())
