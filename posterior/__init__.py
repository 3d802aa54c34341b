"""Draws at rest and in use. `load` opens a downloaded posterior, with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.posterior.predict.loading import Posterior, SeriesPosterior, load
    from bnode.posterior.predict.predictions import (
        Band,
        Prediction,
        RegressionPrediction,
        SeriesPrediction,
    )

__all__ = [
    "Band",
    "Posterior",
    "Prediction",
    "RegressionPrediction",
    "SeriesPosterior",
    "SeriesPrediction",
    "load",
]


def __getattr__(name: str) -> Any:
    # Loading needs torch, which the API process and the client must not import with this package.
    if name in __all__:
        module = "loading" if name in ("load", "Posterior", "SeriesPosterior") else "predictions"
        return getattr(import_module(f"{__name__}.predict.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
