"""torchdiffeq's own functions, which also take `method="tsit5"` once this module is imported.

Tsit5 joins torchdiffeq's table of solvers, so it has the options, events and adjoint of `dopri5`.
"""

from functools import partial

import torch
from torchdiffeq import odeint, odeint_adjoint, odeint_event
from torchdiffeq._impl.odeint import SOLVERS
from torchdiffeq._impl.rk_common import RKAdaptiveStepsizeODESolver, _ButcherTableau

from bnode.solvers.methods.tsit5 import TSIT5

__all__ = ["odeint", "odeint_adjoint", "odeint_event"]

_exactly = partial(torch.tensor, dtype=torch.float64)


class Tsit5Solver(RKAdaptiveStepsizeODESolver):  # type: ignore[misc]
    order = TSIT5.order
    tableau = _ButcherTableau(
        alpha=_exactly(TSIT5.nodes[1:]),
        beta=[_exactly(row) for row in TSIT5.coupling[1:]],
        c_sol=_exactly(TSIT5.weights),
        c_error=_exactly(TSIT5.error),
    )
    # torchdiffeq fits a quartic to a step's ends and middle, which gives Tsit5's own dense output.
    mid = _exactly(TSIT5.dense) @ 0.5 ** _exactly(range(1, 5))


SOLVERS.setdefault(TSIT5.name, Tsit5Solver)
