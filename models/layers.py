"""The module for each kind of layer in a spec."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from bnode.models.ode import OdeBlock
from bnode.solvers.dense import ACTIVATIONS, Dense, DenseField, LayeredField
from bnode.spec import layers as spec
from bnode.spec.dataset import Shape


class Conv(nn.Conv2d):
    """A convolution and the activation that follows it."""

    def __init__(self, layer: spec.Conv, shape: Shape) -> None:
        super().__init__(shape[0], layer.channels, layer.kernel, padding=layer.padding)
        self.activation = layer.activation

    def forward(self, images: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(images))


def _ode_block(layer: spec.Ode, shape: Shape) -> OdeBlock:
    dense = [part for part in layer.field if isinstance(part, spec.Dense)]
    field: LayeredField
    if len(dense) == len(layer.field):
        widths = [shape[0], *(part.units for part in dense)]
        field = DenseField(widths, [part.activation for part in dense], time_input=layer.time_input)
    else:
        parts = build_layers(layer.field, layer.field_input_shape(shape))
        field = LayeredField(parts, time_input=layer.time_input)
    return OdeBlock(field, layer, shape)


BUILDERS: dict[str, Callable[[Any, Shape], nn.Module]] = {
    "conv": Conv,
    "max_pool": lambda layer, shape: nn.MaxPool2d(layer.size),
    "flatten": lambda layer, shape: nn.Flatten(),
    "dense": lambda layer, shape: Dense(shape[0], layer.units, layer.activation),
    "ode": _ode_block,
}


def build_layers(layers: Sequence[spec.Layer], shape: Shape) -> list[nn.Module]:
    shapes = spec.infer_shapes(layers, shape, "layers")[:-1]
    return [BUILDERS[layer.type](layer, shape) for layer, shape in zip(layers, shapes, strict=True)]
