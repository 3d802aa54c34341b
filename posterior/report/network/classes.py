"""Scores a classifier's draws, a block of examples at a time."""

import math
from collections.abc import Sequence

import numpy as np

from bnode.data.arrays import Indices
from bnode.posterior.predict.network.forecasts import (
    ClassMixture,
    Predict,
    Uncertainty,
    ensemble_sizes,
    joined,
)
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.network.draws import Subset, blocks, rows_of
from bnode.posterior.report.network.ranking import EachClass
from bnode.posterior.report.network.schema import (
    ClassFigures,
    ClassScores,
    Confusion,
    CoveragePoint,
    Guess,
    ReliabilityBin,
    UnsureExample,
)
from bnode.spec.dataset import Label

MAX_CONFUSION_ROWS = 50
COVERAGE_POINTS = 20
LEAST_CERTAIN = 24
TOP_GUESSES = 3
CALIBRATION_BINS = 15
# The sums from which every figure follows. Each is kept for each bin of confidence.
SUMS = ("examples", "confidence", "correct", "nll", "brier")


def score_classes(
    predict: Predict, draws: int, subset: Subset, training_labels: Indices, classes: Sequence[Label]
) -> tuple[ClassScores, Uncertainty]:
    """The scores of the mixture of `draws` forecasts, and its uncertainty about each example."""
    alone = np.zeros((draws, len(SUMS), CALIBRATION_BINS))
    together = {size: np.zeros_like(alone[0]) for size in ensemble_sizes(draws)}
    decisions, uncertainties = _Decisions(classes), []
    each_class = EachClass(subset.labels, training_labels, classes)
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
        each_class.add(mixture.probabilities)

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
        **each_class.figures(),
    )
    return scores, joined(uncertainties)


def _sums(probabilities: Floats, log_density: Floats, labels: Indices) -> Floats:
    """Each of `SUMS` in each bin of confidence, shaped [sum, bin]."""
    predicted = probabilities.argmax(axis=1)
    confidence = probabilities[np.arange(len(labels)), predicted]
    brier = np.einsum("ec,ec->e", probabilities, probabilities) - 2 * np.exp(log_density) + 1
    bins = (np.nan_to_num(confidence) * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    terms = np.ones(len(labels)), confidence, predicted == labels, -log_density, brier.clip(min=0)
    return np.array([np.bincount(bins, term, CALIBRATION_BINS) for term in terms])


def _figures(sums: Floats) -> dict[str, float]:
    """Accuracy, NLL, Brier and ECE from sums shaped [..., sum, bin], averaged over any draws."""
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


class _Decisions:
    """Where a classifier goes wrong, and whether it knows.

    It keeps three numbers for each example, and the probabilities of only the least certain ones.
    """

    def __init__(self, classes: Sequence[Label]) -> None:
        self._classes = classes
        self._labels: list[Indices] = []
        self._predicted: list[Indices] = []
        self._confidence: list[Floats] = []
        self.least_certain: list[UnsureExample] = []

    def add(
        self, indices: Indices, labels: Indices, probabilities: Floats, entropy: Floats
    ) -> None:
        self._labels.append(labels)
        self._predicted.append(probabilities.argmax(axis=1))
        self._confidence.append(probabilities.max(axis=1))
        self.least_certain += [
            UnsureExample(
                index=indices[row],
                label=self._classes[labels[row]],
                entropy=entropy[row],
                top=self._top(probabilities[row]),
            )
            for row in _highest(entropy, LEAST_CERTAIN)
        ]
        self.least_certain.sort(key=lambda example: -example.entropy)
        del self.least_certain[LEAST_CERTAIN:]

    def confusion(self) -> Confusion:
        """If the classes are too many, those in the most mistakes are named and the rest pooled."""
        pairs = np.stack([np.concatenate(self._labels), np.concatenate(self._predicted)])
        total = len(self._classes)
        size = min(total, MAX_CONFUSION_ROWS)
        mistakes = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=total)
        named = sorted(_highest(mistakes, total if total == size else size - 1))
        place = np.full(total, size - 1)
        place[named] = np.arange(len(named))
        counts = np.bincount(place[pairs[0]] * size + place[pairs[1]], minlength=size * size)
        return Confusion(
            classes=[self._classes[index] for index in named],
            pooled_classes=total - len(named),
            counts=counts.reshape(size, size).tolist(),
        )

    def accuracy_by_coverage(self) -> list[CoveragePoint]:
        confidence = np.concatenate(self._confidence)
        correct = np.concatenate(self._labels) == np.concatenate(self._predicted)
        shares = np.arange(COVERAGE_POINTS) / COVERAGE_POINTS
        thresholds = np.unique(np.quantile(confidence, shares, method="higher"))[::-1]
        return [
            CoveragePoint(coverage=kept.mean(), accuracy=correct[kept].mean(), confidence=threshold)
            for threshold in thresholds
            if (kept := confidence >= threshold).any()
        ]

    def _top(self, probabilities: Floats) -> list[Guess]:
        return [
            Guess(label=self._classes[index], probability=probabilities[index])
            for index in _highest(probabilities, TOP_GUESSES)
        ]


def _highest(values: Floats | Indices, count: int) -> list[int]:
    places: list[int] = np.argsort(-values, kind="stable")[:count].tolist()
    return places
