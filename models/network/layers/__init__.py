"""Builds the module for each kind of layer in a spec."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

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
from bnode.models.network.layers.stacks import Field, Residual, Stack, Time
from bnode.solvers.dense import Dense, DenseField
from bnode.spec.dataset import Shape
from bnode.spec.network import layers as spec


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
    field: DenseField | Field
    if len(dense) == len(layer.field):
        widths = [shape[0], *(part.units for part in dense)]
        field = DenseField(widths, [part.activation for part in dense], time_input=layer.time_input)
    else:
        branch = layer.branches(shape)["field"]
        parts = (placed.layer for placed in spec.trace(*branch, "field"))
        is_built_in = not any(isinstance(part, spec.CustomLayer) for part in parts)
        field = Field(build_stack(*branch), layer.time_input, is_built_in)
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
