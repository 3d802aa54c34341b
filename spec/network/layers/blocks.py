"""Layers made of other layers: residual blocks, and ODE blocks with their solver."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bnode.spec.dataset import Shape
from bnode.spec.network.layers.base import IMAGE, Activated, Layer, infer_shapes
from bnode.spec.network.layers.registry import Layers, built_in
from bnode.spec.section import FieldError, Positive, Section

_CONV = {"type": "conv", "channels": 4, "kernel": 3, "padding": 1, "activation": "tanh"}
_DENSE = {"type": "dense", "units": 5, "activation": "tanh"}
_TIGHT = {"rtol": 1e-5, "atol": 1e-5}


class Solver(Section):
    """How an ODE block is solved."""

    method: Literal["tsit5", "dopri5", "dopri8", "bosh3", "rk4"] = "tsit5"
    rtol: Annotated[float, Field(ge=0)] = 1e-3
    atol: Positive = 1e-3
    max_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    """The most steps one example may try, rejected ones included."""
    step_size: Positive | None = None
    """Take equal steps no longer than this, with no error control (tsit5 and rk4)."""
    adjoint: Literal["discrete", "backsolve"] = "discrete"
    checkpoint: bool = False
    """Recompute each step during backward rather than keep it (on the torch engine)."""
    engine: Literal["auto", "fused", "torch", "torchdiffeq"] = "auto"

    @property
    def needs_torchdiffeq(self) -> bool:
        return (
            self.method == "dopri8" or self.adjoint == "backsolve" or self.engine == "torchdiffeq"
        )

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
        if self.method == "tsit5" and self.engine == "torchdiffeq":
            raise FieldError("engine", "torchdiffeq has no tsit5: use dopri5.")
        if self.needs_torchdiffeq and (self.checkpoint or self.engine in ("fused", "torch")):
            key = "checkpoint" if self.checkpoint else "engine"
            raise FieldError(key, "torchdiffeq runs this solve, and has no such choice: remove it.")
        return self


@built_in
class Residual(Activated):
    """activation(layers(x) + shortcut(x))."""

    type: Literal["residual"]
    layers: Layers
    shortcut: Layers | None = None
    """By default x itself."""

    examples = (
        ({"layers": [_CONV], "activation": "relu"}, IMAGE),
        ({"layers": [_DENSE, _DENSE], "shortcut": [_DENSE]}, (3,)),
    )

    def branches(self, shape: Shape) -> dict[str, tuple[Sequence[Layer], Shape]]:
        return {"layers": (self.layers, shape), "shortcut": (self.shortcut or [], shape)}

    def output_shape(self, shape: Shape) -> Shape:
        main, short = (infer_shapes(*part, key)[-1] for key, part in self.branches(shape).items())
        if main != short:
            raise ValueError(
                f"The block's layers return {list(main)}, which cannot be added to its shortcut's "
                f"{list(short)}: keep the shape, or give it a shortcut that makes {list(main)}."
            )
        return main


@built_in
class Ode(Layer):
    """Carries its input along dy/dt = field(t, y) from one end of `time_span` to the other."""

    type: Literal["ode"]
    field: Layers
    time_span: Annotated[list[float], Field(min_length=2, max_length=2)] = Field(default=[0.0, 1.0])
    """Where time starts and ends. It may run backward."""
    time_input: bool = False
    """Whether the field's first layer sees t, as one more feature or channel."""
    solver: Solver = Solver()

    examples = (
        ({"field": [_DENSE, _DENSE], "time_input": True, "solver": _TIGHT}, (5,)),
        ({"field": [{"type": "time"}, _CONV], "solver": _TIGHT}, IMAGE),
    )

    def branches(self, shape: Shape) -> dict[str, tuple[Sequence[Layer], Shape]]:
        return {"field": (self.field, (shape[0] + self.time_input, *shape[1:]))}

    def output_shape(self, shape: Shape) -> Shape:
        self._check_time_span()
        slope = infer_shapes(*self.branches(shape)["field"], "field")[-1]
        if slope != shape:
            advice = f"give it {shape[0]} units"
            if len(shape) > 1:
                advice = f"give it {shape[0]} channels, and pad each conv layer to keep the size"
            raise FieldError(
                f"field[{len(self.field) - 1}]",
                f"A field must return its state's shape, {list(shape)}, but its last layer "
                f"returns {list(slope)}: {advice}.",
            )
        return shape

    def _check_time_span(self) -> None:
        length, solver = abs(self.time_span[1] - self.time_span[0]), self.solver
        if not 1e-30 < length < 1e30:
            raise FieldError("time_span", "The start and the end must differ, by 1e-30 to 1e30.")
        if solver.step_size is not None and length / solver.step_size > solver.max_steps:
            raise FieldError(
                "solver.step_size",
                f"Such steps need more than max_steps, {solver.max_steps}: raise one of them.",
            )
