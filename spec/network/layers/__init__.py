"""Layers, each of which knows the shape that it makes of one example."""

from bnode.spec.network.layers.base import (
    Activated,
    CustomLayer,
    Layer,
    Placed,
    infer_shapes,
    trace,
)
from bnode.spec.network.layers.blocks import Ode, Residual
from bnode.spec.network.layers.images import Conv, GlobalMeanPool, Pool
from bnode.spec.network.layers.registry import Layers
from bnode.spec.network.layers.simple import (
    Activation,
    Augment,
    Dense,
    Dropout,
    Flatten,
    GroupNorm,
    LayerNorm,
    SliceNorm,
    Time,
)

__all__ = [
    "Activated",
    "Activation",
    "Augment",
    "Conv",
    "CustomLayer",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalMeanPool",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Layers",
    "Ode",
    "Placed",
    "Pool",
    "Residual",
    "SliceNorm",
    "Time",
    "infer_shapes",
    "trace",
]
