"""Layers, each of which knows the shape that it makes of one example."""

from bnode.spec.network.layers.base import Activated, CustomLayer, Layer
from bnode.spec.network.layers.blocks import Ode, Residual
from bnode.spec.network.layers.images import Conv, GlobalMeanPool, Pool
from bnode.spec.network.layers.pointwise import Activation, Dropout, GroupNorm, LayerNorm
from bnode.spec.network.layers.registry import Layers
from bnode.spec.network.layers.reshaping import Augment, Dense, Flatten, SliceNorm, Time
from bnode.spec.network.layers.shapes import Placed, infer_shapes, trace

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
