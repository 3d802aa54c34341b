"""Follows an example's shape through layers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bnode.spec.dataset import Shape
from bnode.spec.network.layers.base import Layer
from bnode.spec.section import FieldError


class Placed(NamedTuple):
    place: str
    """As an error would name it, such as `model.layers[7].field[0]`."""
    layer: Layer
    input_shape: Shape
    output_shape: Shape
    inside: tuple[Layer, ...]
    """The blocks that it is part of, outermost first."""


def infer_shapes(layers: Sequence[Layer], shape: Shape, key: str) -> list[Shape]:
    """The shape that enters each layer, then the shape that leaves the last."""
    shapes = [shape]
    for index, layer in enumerate(layers):
        try:
            shapes.append(tuple(layer.output_shape(shapes[-1])))
        except FieldError as error:
            raise error.under(f"{key}[{index}]") from None
        except ValueError as error:
            raise FieldError(f"{key}[{index}]", str(error)) from None
    return shapes


def trace(
    layers: Sequence[Layer], shape: Shape, key: str, inside: tuple[Layer, ...] = ()
) -> Iterator[Placed]:
    """Every layer in order, each block before the layers within it."""
    shapes = infer_shapes(layers, shape, key)
    for index, layer in enumerate(layers):
        place = f"{key}[{index}]"
        yield Placed(place, layer, shapes[index], shapes[index + 1], inside)
        for name, (branch, entering) in layer.branches(shapes[index]).items():
            yield from trace(branch, entering, f"{place}.{name}", (*inside, layer))
