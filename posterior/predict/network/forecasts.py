"""What one draw predicts for some examples, and the mixture of many draws' predictions."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, erf
from torch import Tensor

from bnode.data.arrays import Inputs
from bnode.models.network.likelihoods import Gaussian, Likelihood
from bnode.posterior.predict.predictions import Floats

Predict = Callable[[Inputs], Iterable[Any]]
"""Gives each draw's forecast for some inputs, always in the same order."""
Uncertainty = dict[str, Floats]
"""By the name of a measure of uncertainty, its value for each example."""


@dataclass(frozen=True)
class ClassForecast:
    log_probabilities: Floats
    """Shaped [example, class]."""

    @cached_property
    def probabilities(self) -> Floats:
        return np.exp(self.log_probabilities)

    @property
    def entropy(self) -> Floats:
        logs = self.log_probabilities.clip(min=np.finfo(np.float64).min)  # 0 log 0 is 0.
        entropy: Floats = -np.einsum("ec,ec->e", self.probabilities, logs)
        return entropy

    def log_density(self, labels: NDArray[Any]) -> Floats:
        density: Floats = self.log_probabilities[np.arange(len(labels)), labels]
        return density

    def simulate(self, random: np.random.Generator) -> NDArray[np.int64]:
        """A label for each example, as an index."""
        perturbed = self.log_probabilities + random.gumbel(size=self.log_probabilities.shape)
        return np.asarray(perturbed.argmax(axis=1))

    def quantities(self, labels: NDArray[Any]) -> Floats:
        """The log odds of the true class, which still move once its probability rounds to 1."""
        others = self.log_probabilities.copy()
        others[np.arange(len(labels)), labels] = -np.inf
        log_odds: Floats = self.log_density(labels) - np.logaddexp.reduce(others, axis=1)
        return log_odds[:, None]

    def distance(self, other: "ClassForecast") -> Floats:
        """Each example's total variation: the most that the probability of any event differs."""
        distance: Floats = np.abs(self.probabilities - other.probabilities).sum(axis=1) / 2
        return distance


@dataclass(frozen=True)
class ValueForecast:
    means: Floats
    """Shaped [example, target]."""
    noise: Floats
    """The deviation of the noise, shaped [target], or like `means` if it is learned."""

    def log_density(self, labels: NDArray[Any]) -> Floats:
        terms = np.square((labels - self.means) / self.noise) + np.log(2 * np.pi * self.noise**2)
        density: Floats = -terms.sum(axis=1) / 2
        return density

    def simulate(self, random: np.random.Generator) -> Floats:
        return random.normal(self.means, self.noise)

    def quantities(self, _labels: NDArray[Any]) -> Floats:
        return self.means if self.noise.ndim == 1 else np.hstack([self.means, self.noise])

    def distance(self, other: "ValueForecast") -> Floats:
        """Each example's total variation from a forecast with the same noise."""
        apart = np.linalg.norm((self.means - other.means) / self.noise, axis=1)
        distance: Floats = erf(apart / math.sqrt(8))
        return distance


def forecast(likelihood: Likelihood, outputs: Tensor) -> Any:
    """A `ValueForecast` or a `ClassForecast`, as the likelihood has it."""
    if isinstance(likelihood, Gaussian):
        return ValueForecast(*(part.detach().cpu().numpy() for part in likelihood.moments(outputs)))
    return ClassForecast(likelihood.log_probabilities(outputs.double()).cpu().numpy())


class ClassMixture:
    """The mean of the draws' class probabilities for a block of examples, a draw at a time."""

    BLOCK_VALUES = 1 << 21
    """The most examples times classes that a block should have."""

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
    """The mean and variance of the draws' normals for a block of examples, a draw at a time."""

    BLOCK_VALUES = 1 << 16
    """The most examples times targets that a block should have."""

    def __init__(self) -> None:
        self.draws = 0
        self.mean: Floats = np.array(0.0)
        self._squares: Floats = np.array(0.0)
        self._noise_squares: Floats = np.array(0.0)

    def add(self, forecast: ValueForecast) -> None:
        self.draws += 1
        surprise = forecast.means - self.mean  # Welford's update, which stays exact far from zero.
        self.mean = self.mean + surprise / self.draws
        self._squares = self._squares + surprise * (forecast.means - self.mean)
        self._noise_squares = self._noise_squares + forecast.noise**2

    def deviation(self, *, with_noise: bool = True) -> Floats:
        """The deviation of a new observation or, without the noise, that of the draws' means."""
        return np.sqrt((self._squares + (self._noise_squares if with_noise else 0)) / self.draws)

    def uncertainty(self) -> Uncertainty:
        """The deviations' geometric mean over the targets, so that their units do not matter."""
        return {"deviation": np.exp(np.log(self.deviation()).mean(axis=1))}


def ensemble_sizes(draws: int) -> list[int]:
    """The numbers of draws at which a mixture is scored: 1, 2, 4, ..., and all."""
    return [*(1 << power for power in range((draws - 1).bit_length())), draws]


def joined(parts: list[Uncertainty]) -> Uncertainty:
    """The uncertainty of several blocks of examples, end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
