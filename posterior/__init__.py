"""Draws at rest and in use. `load` opens a downloaded posterior, with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.posterior.averages import Prediction, RegressionPrediction
    from bnode.posterior.loading import Posterior, load

__all__ = ["Posterior", "Prediction", "RegressionPrediction", "load"]


def __getattr__(name: str) -> Any:
    # These need torch. The API process uses this package's storage modules and must not load it.
    if name in __all__:
        return getattr(import_module("bnode.posterior.loading"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
