"""Layers that change the number of an example's values, or of its axes."""

import math
from typing import Annotated, Literal

from pydantic import Field

from bnode.spec.dataset import Shape
from bnode.spec.network.layers.base import IMAGE, Activated, Layer, Size
from bnode.spec.network.layers.registry import built_in
from bnode.spec.section import FieldError


@built_in
class Flatten(Layer):
    type: Literal["flatten"]

    examples = (({}, IMAGE),)

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


@built_in
class Dense(Activated):
    type: Literal["dense"]
    units: Size

    examples = (({"units": 3, "activation": "tanh"}, (5,)),)

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise ValueError(
                f"A dense layer needs a flat input, but gets {list(shape)}: "
                "put {type: flatten} or {type: global_mean_pool} before it."
            )
        return (self.units,)

    def parameter_count(self, shape: Shape) -> int:
        return self.units * (shape[0] + 1)


@built_in
class Augment(Layer):
    """Appends channels or features of zeros, which give a later ODE room to move in."""

    type: Literal["augment"]
    size: Size

    examples = (({"size": 2}, IMAGE), ({"size": 1}, (5,)))

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0] + self.size, *shape[1:]


@built_in
class Time(Layer):
    """Within an ODE's field, appends t as one more channel or feature."""

    type: Literal["time"]

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0] + 1, *shape[1:]


@built_in
class SliceNorm(Layer):
    """The norm of each slice along one axis, which disappears. Its gradient at zero is zero."""

    type: Literal["slice_norm"]
    axis: int = -1
    """Of one example, from 0; a negative one counts from the last."""
    order: Annotated[float, Field(ge=1, le=8)] = 2.0

    examples = (({}, IMAGE), ({"axis": 0, "order": 1}, IMAGE), ({}, (5,)))

    def output_shape(self, shape: Shape) -> Shape:
        if not -len(shape) <= self.axis < len(shape):
            message = f"The input, {list(shape)}, has the axes 0 to {len(shape) - 1}: name one."
            raise FieldError("axis", message)
        axis = self.axis % len(shape)
        return shape[:axis] + shape[axis + 1 :] or (1,)
