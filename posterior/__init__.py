"""Draws at rest and in use. `load` opens a downloaded posterior, with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.posterior.predict.dynamics.loading import SeriesPosterior
    from bnode.posterior.predict.dynamics.prediction import Band, SeriesPrediction
    from bnode.posterior.predict.loading import Posterior, load
    from bnode.posterior.predict.predictions import Prediction, RegressionPrediction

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
    "Band": "dynamics.prediction",
    "Prediction": "predictions",
    "RegressionPrediction": "predictions",
    "SeriesPosterior": "dynamics.loading",
    "SeriesPrediction": "dynamics.prediction",
}


def __getattr__(name: str) -> Any:
    # Loading needs torch, which the API process and the client must not import with this package.
    if name in __all__:
        return getattr(import_module(f"{__name__}.predict.{_MODULES.get(name, 'loading')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
