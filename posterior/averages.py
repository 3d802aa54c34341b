"""Running averages of draws' outputs, from which come predictions and, given labels, scores."""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bnode.models.likelihoods import Categorical, Gaussian
from bnode.posterior.scores import ClassScores, ValueScores, score_classes

Floats = NDArray[np.float64]


class ClassAverage:
    def __init__(self, likelihood: Categorical, labels: NDArray[np.int64] | None) -> None:
        self._likelihood, self._labels, self._count = likelihood, labels, 0
        self._log_total: Floats = np.array(-np.inf)
        self._total_entropy: Floats = np.array(0.0)

    def add(self, outputs: Tensor) -> None:
        log_probabilities = self._likelihood.log_probabilities(outputs.double()).cpu().numpy()
        self._log_total = np.logaddexp(self._log_total, log_probabilities)
        self._total_entropy = self._total_entropy + _entropy(log_probabilities)
        self._count += 1

    def scores(self) -> ClassScores:
        return score_classes(self._log_total - math.log(self._count), np.asarray(self._labels))


class ValueAverage:
    def __init__(self, likelihood: Gaussian, labels: Floats | None) -> None:
        self._likelihood, self._labels, self._count = likelihood, labels, 0
        self._log_total: Floats = np.array(-np.inf)
        self._mean: Floats = np.array(0.0)
        self._squares: Floats = np.array(0.0)
        self._total_noise: Floats = np.array(0.0)

    def add(self, outputs: Tensor) -> None:
        means, noise = (part.cpu().numpy() for part in self._likelihood.moments(outputs))
        self._count += 1
        surprise = means - self._mean  # Welford's update, which stays exact far from zero.
        self._mean = self._mean + surprise / self._count
        self._squares = self._squares + surprise * (means - self._mean)
        self._total_noise = self._total_noise + noise**2
        if self._labels is not None:
            labels = outputs.double().new_tensor(self._labels)
            log_density = self._likelihood.log_density(outputs, labels).cpu().numpy()
            self._log_total = np.logaddexp(self._log_total, log_density)

    def scores(self) -> ValueScores:
        return ValueScores(
            examples=len(self._mean),
            rmse=math.sqrt(np.square(self._mean - np.asarray(self._labels)).mean()),
            nll=math.log(self._count) - self._log_total.mean(),
        )


def _entropy(log_probabilities: Floats) -> Floats:
    entropy: Floats = -(np.exp(log_probabilities) * log_probabilities).sum(axis=1)
    return entropy
