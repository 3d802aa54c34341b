"""How to solve: the method, its tolerances and the way gradients are taken."""

import math
from dataclasses import dataclass
from numbers import Integral

from bnode.solvers.methods import TABLEAUS
from bnode.solvers.methods.rodas5p import RODAS5P, Rosenbrock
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
            ("method", (*TABLEAUS, "dopri8", RODAS5P.name)),
            ("adjoint", ("discrete", "backsolve")),
            ("engine", ("auto", "fused", "torch", "torchdiffeq")),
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
        """The method's coefficients. Raises a KeyError if `missing_tableau` gives a reason."""
        return self.method if isinstance(self.method, Tableau) else TABLEAUS[self.method]

    @property
    def rosenbrock(self) -> Rosenbrock | None:
        """The method's coefficients, if it is one for stiff fields."""
        return RODAS5P if self.method == RODAS5P.name else None

    @property
    def order(self) -> int:
        return TORCHDIFFEQ_ORDERS.get(str(self.method)) or (self.rosenbrock or self.tableau).order

    def missing_tableau(self) -> str | None:
        """Why no engine can run the method as a `tableau`, or None if they can."""
        if self.adjoint == "backsolve":
            return "the backsolve adjoint is torchdiffeq's"
        if self.method == "dopri8":
            return "dopri8 is one of torchdiffeq's methods"
        return f"{self.method} is not explicit" if self.rosenbrock else None

    def _check_combination(self) -> None:
        name = self.method.name if isinstance(self.method, Tableau) else self.method
        if self.step_size is not None and self.max_step_size is not None:
            raise ValueError("max_step_size limits adaptive steps: leave it or step_size out.")
        if self.method not in TORCHDIFFEQ_ORDERS:
            if self.adjoint == "backsolve":
                raise ValueError(
                    f"The backsolve adjoint is torchdiffeq's, which has no {name}: use dopri5."
                )
            if self.engine == "torchdiffeq":
                raise ValueError(f"torchdiffeq has no {name}: use dopri5, or another engine.")
        elif name == "rk4" and self.step_size is None:
            raise ValueError("rk4 has no error estimate: give it a step_size.")
        elif name != "rk4" and self.step_size is not None:
            raise ValueError(f"{name} is adaptive: for a step_size use tsit5 or rk4.")
        if self.checkpoint and (self.missing_tableau() or self.engine == "torchdiffeq"):
            raise ValueError(
                f"checkpoint needs the torch engine's explicit steps, unlike this {name}."
            )
