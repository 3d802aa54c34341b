"""Scores held-out splits, and how well uncertainty tells them from another data set."""

from typing import Any

from numpy.typing import NDArray

from bnode.data.arrays import Inputs, MappedRows
from bnode.posterior.export.pieces import fingerprint_of, sha256_of
from bnode.posterior.predict.network.forecasts import (
    ClassMixture,
    Predict,
    Uncertainty,
    ValueMixture,
    joined,
)
from bnode.posterior.report.network.classes import score_classes
from bnode.posterior.report.network.draws import ChosenDraws, Subset, blocks, rows_of
from bnode.posterior.report.network.ranking import auroc
from bnode.posterior.report.network.schema import Scores, Separation
from bnode.posterior.report.network.values import score_values


class Scorer:
    """Gathers each split's scores in `scores`, whether its labels are classes or values."""

    def __init__(
        self, draws: ChosenDraws, training_labels: NDArray[Any], source: object = None
    ) -> None:
        """`source` tells the data set from any other, for the scores' fingerprints."""
        self._draws, self._training_labels, self._source = draws, training_labels, source
        self._uncertainty: dict[str, Uncertainty] = {}
        self.scores: dict[str, Scores] = {}

    def score(self, subset: Subset) -> None:
        arguments = self._draws.forecasts, len(self._draws), subset, self._training_labels
        classes = self._draws.manifest.classes
        scored = score_classes(*arguments, classes) if classes else score_values(*arguments)
        scores, self._uncertainty[subset.split] = scored
        rows = subset.inputs.indices if isinstance(subset.inputs, MappedRows) else subset.indices
        digests = (sha256_of([part.tobytes()]) for part in (rows, subset.labels))
        mark = fingerprint_of(self._source, classes, *digests)
        self.scores[subset.split] = scores.model_copy(update={"fingerprint": mark})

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


def measure_uncertainty(
    predict: Predict, inputs: Inputs, kind: type[ClassMixture | ValueMixture], outputs: int
) -> Uncertainty:
    """The mixture's uncertainty about each input. `outputs` counts the classes or targets."""
    parts = []
    for rows in blocks(len(inputs), kind.BLOCK_VALUES // outputs):
        mixture = kind()
        for forecast in predict(rows_of(inputs, rows)):
            mixture.add(forecast)
        parts.append(mixture.uncertainty())
    return joined(parts)
