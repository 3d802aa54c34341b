"""How an ODE block is solved."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bnode.spec.section import FieldError, Positive, Section


class Solver(Section):
    method: Literal["tsit5", "dopri5", "dopri8", "bosh3", "rk4"] = "tsit5"
    rtol: Annotated[float, Field(ge=0)] = 1e-3
    atol: Positive = 1e-3
    max_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    """The most steps one example may try, rejected ones included."""
    step_size: Positive | None = None
    """Take equal steps no longer than this, with no error control (tsit5 and rk4)."""
    adjoint: Literal["discrete", "backsolve"] = "discrete"
    checkpoint: bool = False
    """Recompute each step during backward rather than keep it (tsit5, on the torch engine)."""
    engine: Literal["auto", "fused", "torch"] = "auto"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.method == "rk4" and self.step_size is None:
            raise FieldError("step_size", "rk4 has no error estimate: give it a step_size.")
        if self.method not in ("tsit5", "rk4") and self.step_size is not None:
            raise FieldError("step_size", f"{self.method} is adaptive: use tsit5 or rk4.")
        if self.method == "tsit5" and self.adjoint == "backsolve":
            raise FieldError(
                "adjoint", "backsolve is torchdiffeq's, which has no tsit5: use dopri5."
            )
        if self.method != "tsit5" and (self.checkpoint or self.engine != "auto"):
            key = "checkpoint" if self.checkpoint else "engine"
            raise FieldError(key, f"This applies to tsit5 only: remove it to use {self.method}.")
        return self
