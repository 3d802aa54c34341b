"""Layers with no window and no layers inside: activations, norms, dense layers and reshaping."""

import math
from typing import Annotated, Literal

from pydantic import Field

from bnode.spec.dataset import Shape
from bnode.spec.network.layers.base import IMAGE, Activated, Function, Layer, Size
from bnode.spec.network.layers.registry import built_in
from bnode.spec.section import FieldError


@built_in
class Activation(Layer):
    """An activation on its own, such as `{type: relu}`."""

    type: Function

    examples = (({}, (5,)),)


@built_in
class Dropout(Layer):
    """Zeroes this share of its input while sampling, and scales the rest to keep the mean."""

    type: Literal["dropout"]
    rate: Annotated[float, Field(ge=0, lt=1)]

    examples = (({"rate": 0.25}, IMAGE),)


@built_in
class GroupNorm(Activated):
    """Standardises each group of channels of each example, then scales and shifts each channel."""

    type: Literal["group_norm"]
    groups: Size

    examples = (({"groups": 2, "activation": "silu"}, IMAGE), ({"groups": 2}, (8,)))

    def output_shape(self, shape: Shape) -> Shape:
        if shape[0] % self.groups:
            divisors = [str(count) for count in range(1, 33) if shape[0] % count == 0]
            message = f"This must divide the {shape[0]} channels, as {', '.join(divisors)} do."
            raise FieldError("groups", message)
        _check_spread(shape, self.groups)
        return shape

    def parameter_count(self, shape: Shape) -> int:
        return 2 * shape[0]


@built_in
class LayerNorm(Activated):
    """Standardises each example as a whole, then scales and shifts each channel or feature."""

    type: Literal["layer_norm"]

    examples = (({}, IMAGE), ({"activation": "gelu"}, (8,)))

    @property
    def groups(self) -> int:
        return 1

    def output_shape(self, shape: Shape) -> Shape:
        _check_spread(shape, self.groups)
        return shape

    def parameter_count(self, shape: Shape) -> int:
        return 2 * shape[0]


def _check_spread(shape: Shape, groups: int) -> None:
    if math.prod(shape) == groups:
        raise ValueError(
            f"With an input of {list(shape)} each value would be standardised alone, and so become "
            "zero: use fewer groups, or remove the layer."
        )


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
