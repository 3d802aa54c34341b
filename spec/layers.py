"""Layers, each of which knows the shape it makes of one example."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from bnode.spec.dataset import Shape
from bnode.spec.section import FieldError, Section
from bnode.spec.solver import Solver

Activation = Literal["none", "relu", "tanh", "softplus", "silu"]
Size = Annotated[int, Field(ge=1, le=65536)]


class Conv(Section):
    type: Literal["conv"]
    channels: Size
    kernel: Size
    """The side of the square kernel."""
    padding: Annotated[int, Field(ge=0, le=65536)] = 0
    """Zeros added on each side."""
    activation: Activation = "none"

    def output_shape(self, shape: Shape) -> Shape:
        _, *sides = _image(self.type, shape)
        if min(sides) + 2 * self.padding < self.kernel:
            raise FieldError(
                "kernel",
                f"A kernel of {self.kernel} does not fit this conv layer's input, {list(shape)}, "
                f"with padding {self.padding}: shrink the kernel, pad more or pool less before it.",
            )
        return self.channels, *(side + 2 * self.padding - self.kernel + 1 for side in sides)


class MaxPool(Section):
    type: Literal["max_pool"]
    size: Size
    """The side of the window, which is also its stride."""

    def output_shape(self, shape: Shape) -> Shape:
        channels, *sides = _image(self.type, shape)
        if min(sides) < self.size:
            raise FieldError(
                "size",
                f"A window of {self.size} does not fit this max_pool layer's input, {list(shape)}: "
                "shrink the window or remove the layer.",
            )
        return channels, *(side // self.size for side in sides)


class Flatten(Section):
    type: Literal["flatten"]

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Dense(Section):
    type: Literal["dense"]
    units: Size
    activation: Activation = "none"

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise FieldError(
                "",
                f"A dense layer needs a flat input, but gets {list(shape)}: "
                "put {type: flatten} before it.",
            )
        return (self.units,)


FieldLayer = Annotated[Conv | Dense, Field(discriminator="type")]


class Ode(Section):
    """Carries its input along dy/dt = field(t, y) from one end of `time_span` to the other."""

    type: Literal["ode"]
    field: Annotated[list[FieldLayer], Field(min_length=1)]
    time_span: list[float] = Field(default=[0.0, 1.0], min_length=2, max_length=2)
    """Where time starts and ends. It may run backward."""
    time_input: bool = False
    """Whether the field sees t, as one more feature or channel."""
    solver: Solver = Solver()

    def field_input_shape(self, shape: Shape) -> Shape:
        return shape[0] + self.time_input, *shape[1:]

    def output_shape(self, shape: Shape) -> Shape:
        self._check_time_span()
        slope = infer_shapes(self.field, self.field_input_shape(shape), "field")[-1]
        if slope != shape:
            mend = f"give it {shape[0]} units"
            if len(shape) > 1:
                mend = f"give it {shape[0]} channels, and pad each conv layer to keep the size"
            raise FieldError(
                f"field[{len(self.field) - 1}]",
                f"A field must return its state's shape, {list(shape)}, but its last layer "
                f"returns {list(slope)}: {mend}.",
            )
        return shape

    def _check_time_span(self) -> None:
        length, solver = abs(self.time_span[1] - self.time_span[0]), self.solver
        if not 1e-30 < length < 1e30:
            raise FieldError("time_span", "The start and the end must differ, by 1e-30 to 1e30.")
        if solver.step_size is not None and length / solver.step_size > solver.max_steps:
            raise FieldError(
                "solver.step_size",
                f"Steps this short exceed max_steps, {solver.max_steps}: raise one of them.",
            )


Layer = Annotated[Conv | MaxPool | Flatten | Dense | Ode, Field(discriminator="type")]


def infer_shapes(layers: Sequence[Layer], shape: Shape, key: str) -> list[Shape]:
    """The shape that enters each layer, then the shape that leaves the last."""
    shapes = [shape]
    for index, layer in enumerate(layers):
        try:
            shapes.append(layer.output_shape(shapes[-1]))
        except FieldError as error:
            raise error.under(f"{key}[{index}]") from None
    return shapes


def _image(layer_type: str, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise FieldError(
            "",
            f"A {layer_type} layer needs [channels, height, width], but gets {list(shape)}: "
            "move it before the flatten layer.",
        )
    return shape
