"""The mixture of the draws' forecasts for one block of examples, built a draw at a time."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.special import entr

from bnode.data.arrays import Inputs
from bnode.posterior.report.scoring.forecasts import ClassForecast, Floats, ValueForecast

Predict = Callable[[Inputs], Iterable[Any]]
"""Gives each draw's forecast, always in the same order."""
Uncertainty = dict[str, Floats]
"""Each example's, by the name of the measure."""


class ClassMixture:
    BLOCK_VALUES = 1 << 21
    """The most examples times classes that one should be given."""

    def __init__(self) -> None:
        self.draws = 0
        self._total: Floats = np.array(0.0)
        self._total_entropy: Floats = np.array(0.0)

    def add(self, forecast: ClassForecast) -> None:
        self.draws += 1
        self._total = self._total + forecast.probabilities
        self._total_entropy = self._total_entropy + forecast.entropy

    @property
    def probabilities(self) -> Floats:
        return self._total / self.draws

    def uncertainty(self) -> Uncertainty:
        entropy = entr(self.probabilities).sum(axis=1)
        # Rounded, or draws that agree would have examples ranked by their rounding errors.
        disagreement = (entropy - self._total_entropy / self.draws).round(12)
        return {"entropy": entropy, "mutual_information": disagreement}


class ValueMixture:
    BLOCK_VALUES = 1 << 16
    """The most examples times targets that one should be given."""

    def __init__(self) -> None:
        self.draws = 0
        self.mean: Floats = np.array(0.0)
        self._squares: Floats = np.array(0.0)

    def add(self, forecast: ValueForecast) -> None:
        self.draws += 1
        surprise = forecast.means - self.mean  # Welford's update, which stays exact far from zero.
        self.mean = self.mean + surprise / self.draws
        self._squares = self._squares + surprise * (forecast.means - self.mean) + forecast.noise**2

    def uncertainty(self) -> Uncertainty:
        """The geometric mean over the targets, whose units then do not affect the ranking."""
        return {"deviation": np.exp(np.log(self._squares / self.draws).mean(axis=1) / 2)}


def ensemble_sizes(draws: int) -> list[int]:
    """1, 2, 4, ..., and all of them."""
    return [*(1 << power for power in range((draws - 1).bit_length())), draws]


def joined(parts: list[Uncertainty]) -> Uncertainty:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
