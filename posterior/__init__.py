"""Draws at rest and in use. `load` opens a downloaded posterior, with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.posterior.loading import Posterior, load
    from bnode.posterior.predictions import Prediction, RegressionPrediction
    from bnode.posterior.series.loading import SeriesPosterior
    from bnode.posterior.series.prediction import Band, SeriesPrediction

__all__ = [
    "Band",
    "Posterior",
    "Prediction",
    "RegressionPrediction",
    "SeriesPosterior",
    "SeriesPrediction",
    "load",
]

_MODULES = {
    "Band": "series.prediction",
    "Prediction": "predictions",
    "RegressionPrediction": "predictions",
    "SeriesPosterior": "series.loading",
    "SeriesPrediction": "series.prediction",
}


def __getattr__(name: str) -> Any:
    # Loading needs torch, which the API process and the client must not import with this package.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'loading')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
