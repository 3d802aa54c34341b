"""How to solve: the method, its tolerances and the way gradients are taken."""

import math
from dataclasses import dataclass
from numbers import Integral

from bnode.solvers.methods import TABLEAUS
from bnode.solvers.methods.tableau import Tableau

TORCHDIFFEQ_ORDERS = {"dopri5": 5, "dopri8": 8, "bosh3": 3, "rk4": 4}


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `solve`, checked. They are described there."""

    method: str | Tableau = "tsit5"
    rtol: float = 1e-3
    atol: float = 1e-6
    max_steps: int = 4096
    step_size: float | None = None
    adjoint: str = "discrete"
    checkpoint: bool = False
    engine: str = "auto"
    max_step_size: float | None = None

    def __post_init__(self) -> None:
        for name, allowed in (
            ("method", (*TABLEAUS, *TORCHDIFFEQ_ORDERS)),
            ("adjoint", ("discrete", "backsolve")),
            ("engine", ("auto", "fused", "torch")),
        ):
            value = getattr(self, name)
            if value not in allowed and not (name == "method" and isinstance(value, Tableau)):
                raise ValueError(f"Unknown {name} {value!r}: choose from {', '.join(allowed)}.")
        if not (0 <= self.rtol < math.inf and 0 < self.atol < math.inf):
            raise ValueError(
                f"rtol must be at least 0 and atol above 0, not {self.rtol} and {self.atol}."
            )
        if not (isinstance(self.max_steps, Integral) and 1 <= self.max_steps < 2**31):
            raise ValueError(
                f"max_steps must be an integer from 1 to 2^31 - 1, not {self.max_steps}."
            )
        for name in ("step_size", "max_step_size"):
            if (size := getattr(self, name)) is not None and not 0 < size < math.inf:
                raise ValueError(f"{name} must be above 0 in both directions, not {size}.")
        self._check_combination()

    @property
    def tableau(self) -> Tableau:
        """The method's coefficients. Raises a KeyError for one of torchdiffeq's methods."""
        return self.method if isinstance(self.method, Tableau) else TABLEAUS[self.method]

    @property
    def order(self) -> int:
        if self.missing_tableau():
            return TORCHDIFFEQ_ORDERS[str(self.method)]
        return self.tableau.order

    def missing_tableau(self) -> str | None:
        """Why the method has no `tableau`, or None if it has one."""
        if self.method in TORCHDIFFEQ_ORDERS:
            return f"{self.method} is one of torchdiffeq's methods"
        return None

    def _check_combination(self) -> None:
        if self.step_size is not None and self.max_step_size is not None:
            raise ValueError("max_step_size limits adaptive steps: leave it or step_size out.")
        if not self.missing_tableau():
            if self.adjoint == "backsolve":
                raise ValueError(
                    f"The backsolve adjoint is torchdiffeq's, which has no {self.tableau.name}: "
                    "use dopri5."
                )
        elif self.method == "rk4" and self.step_size is None:
            raise ValueError("rk4 has no error estimate: give it a step_size.")
        elif self.method != "rk4" and self.step_size is not None:
            raise ValueError(f"{self.method} is adaptive: for a step_size use tsit5 or rk4.")
        elif self.checkpoint or self.engine != "auto":
            raise ValueError(f"checkpoint and engine apply to tsit5 only, not to {self.method}.")
