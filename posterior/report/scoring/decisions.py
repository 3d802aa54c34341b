"""Where a classifier goes wrong, and whether it knows."""

from collections.abc import Sequence

import numpy as np

from bnode.data.arrays import Indices
from bnode.posterior.report.schema.scores import Confusion, CoveragePoint, Guess, UnsureExample
from bnode.posterior.report.scoring.forecasts import Floats
from bnode.spec.dataset import Label

MAX_CONFUSION_ROWS = 50
COVERAGE_POINTS = 20
LEAST_CERTAIN = 24
TOP_GUESSES = 3


class Decisions:
    """Keeps three numbers of each example, and the probabilities of only the least certain."""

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
        """Of too many classes, those in the most mistakes are named and the rest are pooled."""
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
