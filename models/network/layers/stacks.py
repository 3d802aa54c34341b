"""Modules that run other layers in sequence."""

from collections.abc import Iterable

from torch import Tensor, nn

from bnode.models.network.layers.norm import Norm
from bnode.models.network.layers.simple import Activation, Conv
from bnode.solvers.dense import ACTIVATIONS, Dense, append_time
from bnode.solvers.layered import (
    Kind,
    Layer,
    LayeredField,
    UnsupportedFieldError,
    activation_layers,
)


class Time(nn.Module):
    """Appends the time as one more channel or feature."""

    def forward(self, values: Tensor, time: Tensor) -> Tensor:
        return append_time(time, values)


class Stack(nn.ModuleList):
    """Layers in sequence. Within a field it hands the time on to those that take it."""

    def forward(self, values: Tensor, time: Tensor | None = None) -> Tensor:
        return _through(self, values, time)


class Field(LayeredField):
    """Layers as the field of an ODE, which takes t as [batch] and the state as [batch, ...]."""

    def __init__(self, layers: Iterable[nn.Module], time_input: bool, is_built_in: bool) -> None:
        super().__init__(layers)
        self.time_input, self._is_built_in = time_input, is_built_in

    @property
    def keeps_samples_apart(self) -> bool:
        return self._is_built_in

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        return _through(self, append_time(time, state) if self.time_input else state, time)

    def describe(self, channels: int) -> tuple[Layer, ...]:
        layers, timed = list[Layer](), self.time_input
        for module in self:
            if timed and type(module) not in (Conv, Dense):
                raise UnsupportedFieldError("in the fused kernels only a product can read the time")
            if type(module) is not Time:
                layers += _describe(module, layers[-1].outputs if layers else channels, timed)
            timed = type(module) is Time
        if timed:
            raise UnsupportedFieldError("in the fused kernels only a product can read the time")
        return tuple(layers)


class Residual(nn.Module):
    def __init__(self, layers: Stack, shortcut: Stack, activation: str) -> None:
        super().__init__()
        self.layers, self.shortcut, self.activation = layers, shortcut, activation

    def forward(self, values: Tensor, time: Tensor | None = None) -> Tensor:
        total = self.layers(values, time) + self.shortcut(values, time)
        return ACTIVATIONS[self.activation](total)


def _through(layers: Iterable[nn.Module], values: Tensor, time: Tensor | None) -> Tensor:
    for layer in layers:
        values = layer(values, time) if isinstance(layer, Time | Residual) else layer(values)
    return values


def _describe(module: nn.Module, channels: int, timed: bool) -> list[Layer]:
    """`timed` says that its last input is the time, which is not among the `channels`."""
    if type(module) is Activation:
        return activation_layers(module.name, channels)
    if type(module) is Norm:
        return [Layer(Kind.NORM, channels, channels, module.activation, module.groups)]
    if type(module) is Dense:
        product = Layer(Kind.PRODUCT, channels, module.out_features, timed=timed)
    elif type(module) is Conv:
        product = _describe_conv(module, channels, timed)
    else:
        raise UnsupportedFieldError(f"the fused kernels have no {type(module).__name__} layer")
    return [product, *activation_layers(module.activation, product.outputs)]


def _describe_conv(conv: Conv, channels: int, timed: bool) -> Layer:
    (height, width), (down, across) = conv.kernel_size, conv.dilation
    margins = down * (height - 1) / 2, across * (width - 1) / 2
    if conv.groups > 1 or conv.stride != (1, 1) or conv.padding != margins:
        raise UnsupportedFieldError(
            "the fused kernels' convolutions have one group and keep the size of the image"
        )
    window = {"kernel": (height, width), "dilation": (down, across)}
    return Layer(Kind.PRODUCT, channels, conv.out_channels, "none", 1, timed, **window)
