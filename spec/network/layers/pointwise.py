"""Layers that keep their input's shape."""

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
