"""Layers that are a function of their input and their weights alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnode.solvers.dense import ACTIVATIONS
from bnode.spec import layers as spec
from bnode.spec.dataset import Shape
from bnode.spec.layers.images import pair


class Conv(nn.Conv2d):
    """A convolution and the activation that follows it."""

    def __init__(self, layer: spec.Conv, shape: Shape) -> None:
        window = pair(layer.kernel), pair(layer.stride), layer.margins, pair(layer.dilation)
        super().__init__(shape[0], layer.channels, *window, layer.groups)
        self.activation = layer.activation

    def forward(self, images: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(images))


class Norm(nn.Module):
    """Group or layer norm. It stores its gain less 1, since every prior is centred on zero."""

    def __init__(self, layer: spec.GroupNorm | spec.LayerNorm, shape: Shape) -> None:
        super().__init__()
        self.groups, self.activation = layer.groups, layer.activation
        self.extra_gain = nn.Parameter(torch.zeros(shape[0]))
        self.bias = nn.Parameter(torch.zeros(shape[0]))

    def forward(self, values: Tensor) -> Tensor:
        normalised = functional.group_norm(values, self.groups, 1 + self.extra_gain, self.bias)
        return ACTIVATIONS[self.activation](normalised)


class Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.name](values)


class GlobalMeanPool(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.mean(dim=(2, 3))


class Augment(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, values: Tensor) -> Tensor:
        return functional.pad(values, [0, 0] * (values.ndim - 2) + [0, self.size])


class SliceNorm(nn.Module):
    """`vector_norm` takes the subgradient 0 at zero, where √(Σx²) would give NaN."""

    def __init__(self, layer: spec.SliceNorm, shape: Shape) -> None:
        super().__init__()
        self.order, self.dim, self.keep = layer.order, 1 + layer.axis % len(shape), len(shape) == 1

    def forward(self, values: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(values, self.order, self.dim, self.keep)
        return norms
