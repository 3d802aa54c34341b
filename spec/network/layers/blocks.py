"""Layers made of other layers."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from bnode.spec.dataset import Shape
from bnode.spec.network.layers.base import IMAGE, Activated, Layer, infer_shapes
from bnode.spec.network.layers.registry import Layers, built_in
from bnode.spec.network.solver import Solver
from bnode.spec.section import FieldError

_CONV = {"type": "conv", "channels": 4, "kernel": 3, "padding": 1, "activation": "tanh"}
_DENSE = {"type": "dense", "units": 5, "activation": "tanh"}
_TIGHT = {"rtol": 1e-5, "atol": 1e-5}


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
