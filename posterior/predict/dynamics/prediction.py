"""What a dynamics job predicts. The client builds these too, so they need only NumPy."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bnode.posterior.predict.predictions import Floats

GROUPS = ("states", "observations", "terms", "networks")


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
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: np.where(np.isfinite(array), array, np.array(None)).tolist()
            for name, array in arrays.items()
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
    observations: dict[str, Band]
    """Where a new measurement of it would fall, noise included."""
    terms: dict[str, Band]
    """Each call to a network along the path, by its text in the rates."""
    networks: dict[str, Band]
    """Each network at the `points` that were given for it."""
    warnings: list[str]

    def document(self) -> dict[str, Any]:
        """The forecast as the REST API sends it, with None for what is not finite."""
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        return document | {
            group: {name: band.document() for name, band in document[group].items()}
            for group in GROUPS
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "SeriesPrediction":
        bands: dict[str, Any] = {
            group: {name: Band.from_document(band) for name, band in document[group].items()}
            for group in GROUPS
        }
        return cls(**{field.name: document[field.name] for field in fields(cls)} | bands)
