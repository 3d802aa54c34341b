"""Scores a classifier's draws, a block of examples at a time."""

import math
from collections.abc import Sequence

import numpy as np

from bnode.data.arrays import Indices
from bnode.posterior.report.schema.scores import ClassFigures, ClassScores, ReliabilityBin
from bnode.posterior.report.scoring.decisions import Decisions
from bnode.posterior.report.scoring.forecasts import Floats
from bnode.posterior.report.scoring.mixtures import (
    ClassMixture,
    Predict,
    Uncertainty,
    ensemble_sizes,
    joined,
)
from bnode.posterior.report.scoring.subsets import Subset, blocks, rows_of
from bnode.spec.dataset import Label

CALIBRATION_BINS = 15
# The sums from which every figure follows. Each is kept for each bin of confidence.
SUMS = ("examples", "confidence", "correct", "nll", "brier")


def score_classes(
    predict: Predict, draws: int, subset: Subset, training_labels: Indices, classes: Sequence[Label]
) -> tuple[ClassScores, Uncertainty]:
    alone = np.zeros((draws, len(SUMS), CALIBRATION_BINS))
    together = {size: np.zeros_like(alone[0]) for size in ensemble_sizes(draws)}
    decisions, uncertainties = Decisions(classes), []
    for rows in blocks(len(subset), ClassMixture.BLOCK_VALUES // len(classes)):
        mixture, labels = ClassMixture(), subset.labels[rows]
        log_total = np.full(len(labels), -np.inf)
        for size, forecast in enumerate(predict(rows_of(subset.inputs, rows)), start=1):
            mixture.add(forecast)
            log_density = forecast.log_density(labels)
            log_total = np.logaddexp(log_total, log_density)
            alone[size - 1] += _sums(forecast.probabilities, log_density, labels)
            if size in together:
                together[size] += _sums(mixture.probabilities, log_total - math.log(size), labels)
        uncertainties.append(uncertainty := mixture.uncertainty())
        decisions.add(subset.indices[rows], labels, mixture.probabilities, uncertainty["entropy"])

    by_draws = [ClassFigures(draws=size, **_figures(sums)) for size, sums in together.items()]
    scores = ClassScores(
        **dict(by_draws[-1]),
        examples=len(subset),
        blind_nll=blind_nll(training_labels, subset.labels, len(classes)),
        single_draw=ClassFigures(draws=1, **_figures(alone)),
        by_draws=by_draws,
        reliability=_reliability(together[draws]),
        confusion=decisions.confusion(),
        accuracy_by_coverage=decisions.accuracy_by_coverage(),
        least_certain=decisions.least_certain,
    )
    return scores, joined(uncertainties)


def _sums(probabilities: Floats, log_density: Floats, labels: Indices) -> Floats:
    predicted = probabilities.argmax(axis=1)
    confidence = probabilities[np.arange(len(labels)), predicted]
    brier = np.einsum("ec,ec->e", probabilities, probabilities) - 2 * np.exp(log_density) + 1
    bins = (np.nan_to_num(confidence) * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    terms = np.ones(len(labels)), confidence, predicted == labels, -log_density, brier.clip(min=0)
    return np.array([np.bincount(bins, term, CALIBRATION_BINS) for term in terms])


def _figures(sums: Floats) -> dict[str, float]:
    """Given the sums of several draws, the mean of their figures."""
    examples, confidence, correct, nll, brier = np.moveaxis(sums, -2, 0)
    totals = {"accuracy": correct, "nll": nll, "brier": brier, "ece": np.abs(confidence - correct)}
    return {name: total.sum() / examples.sum() for name, total in totals.items()}


def _reliability(sums: Floats) -> list[ReliabilityBin]:
    return [
        ReliabilityBin(
            low=index / CALIBRATION_BINS,
            high=(index + 1) / CALIBRATION_BINS,
            examples=int(examples),
            confidence=confidence / examples,
            accuracy=correct / examples,
        )
        for index, (examples, confidence, correct, *_) in enumerate(sums.T)
        if examples
    ]


def blind_nll(training_labels: Indices, labels: Indices, classes: int) -> float:
    """The NLL of always predicting the classes' frequencies in the training data."""
    counts = 1 + np.bincount(training_labels, minlength=classes)
    return float(-np.log(counts / counts.sum())[labels].mean())
