"""What one draw says about some examples."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, logsumexp
from torch import Tensor

from bnode.models.network.likelihoods import Gaussian, Likelihood

Floats = NDArray[np.float64]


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

    def quantities(self, labels: NDArray[Any]) -> Floats:
        """The log odds of the true class, which still move once its probability rounds to 1."""
        others = self.log_probabilities.copy()
        others[np.arange(len(labels)), labels] = -np.inf
        log_odds: Floats = self.log_density(labels) - logsumexp(others, axis=1)
        return log_odds[:, None]

    def distance(self, other: "ClassForecast") -> Floats:
        """Total variation: the most that the probability of any event differs."""
        distance: Floats = np.abs(self.probabilities - other.probabilities).sum(axis=1) / 2
        return distance


@dataclass(frozen=True)
class ValueForecast:
    means: Floats
    """Shaped [example, target]."""
    noise: Floats
    """Each target's deviation."""

    def log_density(self, labels: NDArray[Any]) -> Floats:
        terms = np.square((labels - self.means) / self.noise) + np.log(2 * np.pi * self.noise**2)
        density: Floats = -terms.sum(axis=1) / 2
        return density

    def quantities(self, _labels: NDArray[Any]) -> Floats:
        return self.means

    def distance(self, other: "ValueForecast") -> Floats:
        """Total variation, from a forecast with the same noise."""
        apart = np.linalg.norm((self.means - other.means) / self.noise, axis=1)
        distance: Floats = erf(apart / math.sqrt(8))
        return distance


def forecast(likelihood: Likelihood, outputs: Tensor) -> Any:
    """A `ValueForecast` or a `ClassForecast`, as the likelihood has it."""
    if isinstance(likelihood, Gaussian):
        return ValueForecast(*(part.detach().cpu().numpy() for part in likelihood.moments(outputs)))
    return ClassForecast(likelihood.log_probabilities(outputs.double()).cpu().numpy())
