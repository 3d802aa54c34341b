"""How well predictions match the true labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

CALIBRATION_BINS = 15


class ClassScores(BaseModel):
    examples: int
    accuracy: float
    """In 0..1."""
    nll: float
    """The mean negative log probability of the true class, in nats."""
    ece: float
    """Expected calibration error, over 15 equal-width bins of confidence."""


class ValueScores(BaseModel):
    examples: int
    rmse: float
    """Of the draws' mean, in the target's units."""
    nll: float
    """The mean negative log density of the true values, in nats."""


Scores = ClassScores | ValueScores


class Evaluation(BaseModel):
    scores: dict[str, Scores]
    """By the name of the split."""
    draws: int
    """How many draws of each chain were scored."""
    thin: int
    """They are every this-many-th, from the first."""


def blind_nll(training_labels: NDArray[Any], labels: NDArray[Any]) -> float:
    """The NLL of ignoring the inputs: of the classes' frequencies, or of one normal a target."""
    if labels.ndim == 1:
        counts = 1 + np.bincount(training_labels, minlength=labels.max() + 1)
        return float(-np.log(counts / counts.sum())[labels].mean())
    variance = training_labels.var(axis=0).clip(min=np.finfo(np.float32).tiny)
    squares = np.square(labels - training_labels.mean(axis=0)).mean(axis=0)
    return float((squares / variance + np.log(2 * np.pi * variance)).sum() / 2)


def score_classes(log_probabilities: NDArray[np.float64], labels: NDArray[np.int64]) -> ClassScores:
    correct = log_probabilities.argmax(axis=1) == labels
    confidence = np.exp(log_probabilities.max(axis=1))
    gaps, _ = np.histogram(
        confidence.clip(max=1), CALIBRATION_BINS, range=(0, 1), weights=confidence - correct
    )
    return ClassScores(
        examples=len(labels),
        accuracy=correct.mean(),
        nll=-log_probabilities[np.arange(len(labels)), labels].mean(),
        ece=np.abs(gaps).sum() / len(labels),
    )
