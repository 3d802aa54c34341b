"""Draws at rest and in use. `load` opens a downloaded posterior, with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.posterior.loading import Posterior, load
    from bnode.posterior.predictions import Prediction, RegressionPrediction

__all__ = ["Posterior", "Prediction", "RegressionPrediction", "load"]


def __getattr__(name: str) -> Any:
    # Loading needs torch, which the API process and the client must not import with this package.
    if name in __all__:
        module = "predictions" if name.endswith("Prediction") else "loading"
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
