"""What a prediction holds. The client builds these too, so they need only NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.predict.band_rows import BAND_FIELDS, band_rows

if TYPE_CHECKING:
    from pandas import DataFrame

Floats = NDArray[np.float64]

DEFAULT_LEVEL = 0.95
GROUPS = ("states", "quantities", "observations", "terms", "networks")


@dataclass(frozen=True, kw_only=True)
class Provenance:
    draws: int = 0
    """How many were used, over all chains."""
    warnings: list[str] = field(default_factory=list)
    """The job's, and any doubt about the inputs."""
    guesses: list[str] = field(default_factory=list)
    """What was assumed in reading files."""
    names: list[Any] | None = None
    """Where each example came from: a file, `table.csv:ROW`, `dataset[INDEX]` or a frame's row."""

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


Predicted = TypeVar("Predicted", bound=Provenance)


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
    """With `per_draw`: the deviation of each draw's noise, shaped [chain, draw, target].

    A learned noise is shaped like `draw_means`.
    """

    def to_frame(self) -> "DataFrame":
        """A row for each example. With several targets, each column's name ends in its number."""
        targets = self.mean.shape[1]
        return self._frame(
            {
                f"{name}_{target}" if targets > 1 else name: getattr(self, name)[:, target]
                for target in range(targets)
                for name in ("mean", "deviation", "model_deviation", "lower", "upper")
            }
        )


def with_index(prediction: Predicted, inputs: Any) -> Predicted:
    """Names its examples as a data frame of `inputs` does, so that the two line up."""
    is_frame = hasattr(inputs, "iloc") and inputs.ndim == 2
    return replace(prediction, names=inputs.index.tolist()) if is_frame else prediction


def from_document(document: Mapping[str, Any]) -> Prediction | RegressionPrediction:
    """Fields that a later server adds are left out."""
    kind = Prediction if "probabilities" in document else RegressionPrediction
    plain = {"level", *Provenance.__dataclass_fields__}
    known: dict[str, Any] = {
        name: value if name in plain else np.asarray(value)
        for name, value in document.items()
        if name in kind.__dataclass_fields__
    }
    return kind(**known)


@dataclass(frozen=True)
class Band:
    """A summary over the draws. Each array is shaped [time], or for a network [point, output]."""

    mean: Floats
    median: Floats
    lower: Floats
    upper: Floats
    quantiles: Floats | None = None
    """The quantiles that were asked for, along a further first axis."""
    draws: Floats | None = None
    """With `per_draw`, each draw's own values, along a further first axis. Not for observations."""

    def document(self) -> dict[str, Any]:
        return {
            name: np.where(np.isfinite(array), array, np.array(None)).tolist()
            for name, array in vars(self).items()
            if array is not None
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Band":
        known = (field.name for field in fields(cls) if field.name in document)
        return cls(**{name: np.array(document[name], np.float64) for name in known})


@dataclass(frozen=True)
class SeriesPrediction:
    """A forecast: bands for a system's states, its observations and its learned terms."""

    times: list[float | str]
    level: float
    """The probability between each band's `lower` and `upper`."""
    quantiles: list[float]
    draws: int
    failed_draws: int
    """How many solves did not reach the last time. From there on they are beyond the bands."""
    states: dict[str, Band]
    """Where the system is."""
    quantities: dict[str, Band]
    """Each named quantity along the path."""
    observations: dict[str, Band]
    """Where a new measurement of it would fall, noise included."""
    terms: dict[str, Band]
    """Each call to a network along the path, by its text in the model."""
    networks: dict[str, Band]
    """Each network at the `points` that were given for it."""
    warnings: list[str]

    def to_frame(self) -> "DataFrame":
        """A row for each time of each band."""
        from pandas import DataFrame  # Not at the top, as the client starts sooner without it.

        return DataFrame(band_rows(self.document())).astype(dict.fromkeys(BAND_FIELDS, float))

    def document(self) -> dict[str, Any]:
        """The forecast as the REST API sends it, with None for what is not finite."""
        return vars(self) | {
            group: {name: band.document() for name, band in getattr(self, group).items()}
            for group in GROUPS
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "SeriesPrediction":
        bands: dict[str, Any] = {
            group: {name: Band.from_document(band) for name, band in document[group].items()}
            for group in GROUPS
        }
        return cls(**{field.name: document[field.name] for field in fields(cls)} | bands)
