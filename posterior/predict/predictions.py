"""What a prediction holds, whether it comes from a server or from a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pandas import DataFrame

Floats = NDArray[np.float64]

DEFAULT_LEVEL = 0.95


@dataclass(frozen=True, kw_only=True)
class Provenance:
    draws: int = 0
    """How many were used, over all chains."""
    warnings: list[str] = field(default_factory=list)
    """The job's, and any doubt about the inputs."""
    guesses: list[str] = field(default_factory=list)
    """What was assumed in reading files."""
    names: list[str] | None = None
    """Where each example came from: an image's file, `table.csv:ROW` or `dataset[INDEX]`."""

    def document(self) -> dict[str, Any]:
        """As the API sends it, without the fields that do not apply."""
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in vars(self).items()
            if value is not None
        }

    def _frame(self, columns: Mapping[str, Any]) -> "DataFrame":
        from pandas import DataFrame  # Not at the top, as the client starts sooner without it.

        return DataFrame(dict(columns), index=self.names)


@dataclass(frozen=True)
class Prediction(Provenance):
    probabilities: Floats
    """The draws' mean class probabilities, shaped [example, class]."""
    labels: NDArray[Any]
    """The most probable class of each example."""
    entropy: Floats
    """All the uncertainty about each example, in nats."""
    mutual_information: Floats
    """The part of the entropy that comes from the draws disagreeing."""
    classes: NDArray[Any]
    """What each column of the probabilities stands for."""
    draw_probabilities: Floats | None = None
    """With `per_draw`: shaped [chain, draw, example, class]."""

    def to_frame(self) -> "DataFrame":
        """A row for each example: its label, each class's probability, and its uncertainty."""
        shares = {
            f"probability_{name}": p
            for name, p in zip(self.classes, self.probabilities.T, strict=True)
        }
        uncertainty = {"entropy": self.entropy, "mutual_information": self.mutual_information}
        return self._frame({"label": self.labels} | shares | uncertainty)


@dataclass(frozen=True)
class RegressionPrediction(Provenance):
    """The arrays are shaped [example, target], and are in the target's own units."""

    mean: Floats
    deviation: Floats
    """Of a new observation: the noise and the draws' disagreement together."""
    model_deviation: Floats
    """Of the draws' means: the part that more data would shrink."""
    lower: Floats
    upper: Floats
    """A new observation falls below `lower` as often as above `upper`."""
    level: float
    """The probability that it falls between them."""
    draw_means: Floats | None = None
    """With `per_draw`: shaped [chain, draw, example, target]."""
    draw_noise: Floats | None = None
    """With `per_draw`: the deviation of each draw's noise, shaped [chain, draw, target]."""

    def to_frame(self) -> "DataFrame":
        """A row for each example. With several targets, each column's name ends in its number."""
        fields, targets = (
            ("mean", "deviation", "model_deviation", "lower", "upper"),
            self.mean.shape[1],
        )
        return self._frame(
            {
                f"{name}_{target}" if targets > 1 else name: getattr(self, name)[:, target]
                for target in range(targets)
                for name in fields
            }
        )


def from_document(document: Mapping[str, Any]) -> Prediction | RegressionPrediction:
    """Fields that a later server adds are left out."""
    kind = Prediction if "probabilities" in document else RegressionPrediction
    plain = {"level", *Provenance.__dataclass_fields__}
    fields: dict[str, Any] = {
        name: value if name in plain else np.asarray(value)
        for name, value in document.items()
        if name in kind.__dataclass_fields__
    }
    return kind(**fields)
