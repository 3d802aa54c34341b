"""The job spec: what may be asked for, its defaults, and whether its shapes fit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.spec.network.layers import CustomLayer

__all__ = ["CustomLayer"]


def __getattr__(name: str) -> Any:
    # The layers' models are slow to build, and every start of the command imports this package.
    if name in __all__:
        return getattr(import_module(f"{__name__}.network.layers"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
