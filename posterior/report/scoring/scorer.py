"""Scores held-out splits, whichever kind their labels are."""

from typing import Any

from numpy.typing import NDArray

from bnode.posterior.report.schema.scores import Scores, Separation
from bnode.posterior.report.scoring.chosen_draws import ChosenDraws
from bnode.posterior.report.scoring.classes import score_classes
from bnode.posterior.report.scoring.mixtures import ClassMixture, Uncertainty, ValueMixture
from bnode.posterior.report.scoring.separation import auroc, measure_uncertainty
from bnode.posterior.report.scoring.subsets import Subset
from bnode.posterior.report.scoring.values import score_values


class Scorer:
    def __init__(self, draws: ChosenDraws, training_labels: NDArray[Any]) -> None:
        self._draws, self._training_labels = draws, training_labels
        self._uncertainty: dict[str, Uncertainty] = {}
        self.scores: dict[str, Scores] = {}

    def score(self, subset: Subset) -> None:
        arguments = self._draws.forecasts, len(self._draws), subset, self._training_labels
        classes = self._draws.manifest.classes
        scored = score_classes(*arguments, classes) if classes else score_values(*arguments)
        self.scores[subset.split], self._uncertainty[subset.split] = scored

    def contrast(self, out_of_distribution: Subset) -> None:
        """Adds to each split's scores how well it is told from another data set."""
        classes = self._draws.manifest.classes
        kind = ClassMixture if classes else ValueMixture
        outputs = len(classes or self._training_labels[0])
        theirs = measure_uncertainty(
            self._draws.forecasts, out_of_distribution.inputs, kind, outputs
        )
        for split, ours in self._uncertainty.items():
            separation = Separation(
                dataset=out_of_distribution.split,
                examples=len(out_of_distribution),
                auroc={name: auroc(ours[name], theirs[name]) for name in ours},
            )
            update = {"out_of_distribution": separation}
            self.scores[split] = self.scores[split].model_copy(update=update)
