"""Bayesian neural ODEs, as a service and as a library. Each name is loaded at its first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnode.client.fit import fit
    from bnode.client.job_fit import JobFit
    from bnode.solvers.odeint import odeint, odeint_adjoint, odeint_event
    from bnode.tasks.module.fit import Fit
    from bnode.tasks.module.sampling import sample

__all__ = ["Fit", "JobFit", "fit", "odeint", "odeint_adjoint", "odeint_event", "sample"]

_MODULES = {
    "Fit": "bnode.tasks.module.fit",
    "JobFit": "bnode.client.job_fit",
    "fit": "bnode.client.fit",
    "odeint": "bnode.solvers.odeint",
    "odeint_adjoint": "bnode.solvers.odeint",
    "odeint_event": "bnode.solvers.odeint",
    "sample": "bnode.tasks.module.sampling",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
