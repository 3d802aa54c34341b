"""How well a score puts the examples of one kind above all others, whatever the threshold."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from bnode.data.arrays import Indices
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.network.schema import OneClass
from bnode.spec.dataset import Label

# Every example's probability is kept for so many classes, or for fewer if that takes more room.
MOST_CLASSES, HELD_VALUES = 100, 1 << 23


class EachClass:
    """Scores the classes one by one, as accuracy can be high while a rare class is never found."""

    def __init__(self, labels: Indices, training_labels: Indices, classes: Sequence[Label]) -> None:
        self._labels, self._classes = labels, classes
        self._counts = np.bincount(labels, minlength=len(classes))
        by_rarity = np.bincount(training_labels, minlength=len(classes)).argsort(kind="stable")
        room = min(MOST_CLASSES, max(2, HELD_VALUES // len(labels)))
        self._followed = by_rarity[self._counts[by_rarity] > 0][:room]
        self._probabilities, self._predicted = list[Floats](), list[Indices]()

    def add(self, probabilities: Floats) -> None:
        """Takes those of the next examples, shaped [example, class]."""
        self._probabilities.append(probabilities[:, self._followed])
        self._predicted.append(probabilities.argmax(axis=1))

    def figures(self) -> dict[str, Any]:
        """The fields of `ClassScores` that follow from each class's own scores."""
        labels, counts = self._labels, self._counts
        found = np.bincount(labels, np.concatenate(self._predicted) == labels, len(counts))
        recalls, rows = found / counts.clip(min=1), {}
        for index, scores in zip(
            self._followed, np.concatenate(self._probabilities).T, strict=True
        ):
            others, own = scores[labels != index], scores[labels == index]
            rows[index] = OneClass(
                label=self._classes[index],
                examples=len(own),
                recall=recalls[index],
                auroc=auroc(others, own) if len(others) else None,
                average_precision=average_precision(others, own) if len(others) else None,
            )
        leading = list(rows.values())[: 1 if len(counts) == 2 else None]
        means = {
            name: fmean(getattr(row, name) for row in leading) if len(rows) > 1 else None
            for name in ("auroc", "average_precision")
        }
        by_class = [rows[index] for index in sorted(rows)]
        return means | {"by_class": by_class, "balanced_accuracy": recalls[counts > 0].mean()}


def auroc(others: Floats, sought: Floats) -> float:
    """The chance that a sought example scores above another. Ties count half."""
    if np.isnan(others).any() or np.isnan(sought).any():
        return np.nan
    ordered = np.sort(others)
    below = ordered.searchsorted(sought, "left") + ordered.searchsorted(sought, "right")
    return float(below.mean() / (2 * len(others)))


def average_precision(others: Floats, sought: Floats) -> float:
    """The mean, over the sought examples, of their share among all that score as high."""
    if np.isnan(others).any() or np.isnan(sought).any():
        return np.nan
    wrong, right = (len(it) - np.sort(it).searchsorted(sought) for it in (others, sought))
    return float((right / (right + wrong)).mean())
