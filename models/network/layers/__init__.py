"""Builds the module for each kind of layer in a spec, and runs layers in sequence."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from bnode.models.network.layers.norm import Norm
from bnode.models.network.layers.ode import OdeBlock
from bnode.models.network.layers.simple import (
    Activation,
    Augment,
    Conv,
    Dropout,
    GlobalMeanPool,
    SliceNorm,
)
from bnode.solvers.dense import ACTIVATIONS, Dense, DenseField, append_time
from bnode.spec.dataset import Shape
from bnode.spec.network import layers as spec


class Time(nn.Module):
    """Appends the time as one more channel or feature."""

    def forward(self, values: Tensor, time: Tensor) -> Tensor:
        return append_time(time, values)


class Stack(nn.ModuleList):
    """Layers in sequence. Within a field it hands the time on to those that take it."""

    def forward(self, values: Tensor, time: Tensor | None = None) -> Tensor:
        return _through(self, values, time)


class Field(nn.ModuleList):
    """Layers as the field of an ODE, which takes t as [batch] and the state as [batch, ...]."""

    def __init__(self, layers: Iterable[nn.Module], time_input: bool) -> None:
        super().__init__(layers)
        self.time_input = time_input

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        return _through(self, append_time(time, state) if self.time_input else state, time)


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


def build_stack(layers: Sequence[spec.Layer], shape: Shape) -> Stack:
    """The modules of a spec's `layers`, for examples of `shape`."""
    shapes = spec.infer_shapes(layers, shape, "layers")[:-1]
    return Stack(map(_build, layers, shapes))


def _build(layer: spec.Layer, shape: Shape) -> nn.Module:
    if not isinstance(layer, spec.CustomLayer):
        return BUILDERS[type(layer)](layer, shape)
    if not isinstance(module := layer.build(shape), nn.Module):
        raise TypeError(f"The build method of the {layer.type} layer must return an nn.Module.")
    return module


def _pool(layer: spec.Pool, _shape: Shape) -> nn.Module:
    if layer.type == "max_pool":
        return nn.MaxPool2d(*layer.window)
    return nn.AvgPool2d(*layer.window, count_include_pad=False)


def _residual(layer: spec.Residual, shape: Shape) -> Residual:
    main, shortcut = (build_stack(*branch) for branch in layer.branches(shape).values())
    return Residual(main, shortcut, layer.activation)


def _ode_block(layer: spec.Ode, shape: Shape) -> OdeBlock:
    dense = [part for part in layer.field if isinstance(part, spec.Dense)]
    field: nn.Module
    if len(dense) == len(layer.field):
        widths = [shape[0], *(part.units for part in dense)]
        field = DenseField(widths, [part.activation for part in dense], time_input=layer.time_input)
    else:
        field = Field(build_stack(*layer.branches(shape)["field"]), layer.time_input)
    return OdeBlock(field, layer, shape)


BUILDERS: dict[type[spec.Layer], Callable[[Any, Shape], nn.Module]] = {
    spec.Activation: lambda layer, _: Activation(layer.type),
    spec.Augment: lambda layer, _: Augment(layer.size),
    spec.Conv: Conv,
    spec.Dense: lambda layer, shape: Dense(shape[0], layer.units, layer.activation),
    spec.Dropout: lambda layer, shape: Dropout(layer.rate, shape),
    spec.Flatten: lambda *_: nn.Flatten(),
    spec.GlobalMeanPool: lambda *_: GlobalMeanPool(),
    spec.GroupNorm: Norm,
    spec.LayerNorm: Norm,
    spec.Ode: _ode_block,
    spec.Pool: _pool,
    spec.Residual: _residual,
    spec.SliceNorm: SliceNorm,
    spec.Time: lambda *_: Time(),
}
