"""What a verdict rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

from bnode.posterior.report.schema.diagnostics import Diagnostics, Divergence
from bnode.posterior.report.schema.scores import Scores
from bnode.spec.dataset import Shape
from bnode.spec.job import JobSpec


@dataclass(frozen=True)
class Evidence:
    spec: JobSpec
    input_shape: Shape
    scores: dict[str, Scores]
    diagnostics: Diagnostics
    divergences: Sequence[Divergence]
    final: bool
    training_scores: Scores | None = None
    """Of some training examples, if no held-out split was scored."""
    mode_dependent_places: Sequence[str] = ()
    """Those of the custom layers, if some of them act otherwise in sampling than in predicting."""

    @property
    def split(self) -> str | None:
        """The one to judge by. Advice that followed the test split would tune on it."""
        return next((name for name in ("validation", "test") if name in self.scores), None)
