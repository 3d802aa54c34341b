"""Layers that hold no other layers, and need no kernels of their own."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from bnode.solvers.dense import ACTIVATIONS
from bnode.spec.dataset import Shape
from bnode.spec.network import layers as spec
from bnode.spec.network.layers.images import pair


class Conv(nn.Conv2d):
    """A convolution and the activation that follows it."""

    def __init__(self, layer: spec.Conv, shape: Shape) -> None:
        window = pair(layer.kernel), pair(layer.stride), layer.margins, pair(layer.dilation)
        super().__init__(shape[0], layer.channels, *window, layer.groups)
        self.activation = layer.activation

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cuda and self.bias is not None:
            outputs = functional.conv2d(
                images, self.weight, None, self.stride, self.padding, self.dilation, self.groups
            )
            # The expanded bias has its gradient summed over the batch and then the pixels. Both
            # at once leaves most of a GPU idle, and takes longer than the convolution.
            outputs += self.bias[:, None, None].expand(outputs.shape[1:])
        else:
            outputs = super().forward(images)
        return ACTIVATIONS[self.activation](outputs)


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
    """Appends `size` channels or features of zeros."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, values: Tensor) -> Tensor:
        return functional.pad(values, [0, 0] * (values.ndim - 2) + [0, self.size])


class SliceNorm(nn.Module):
    """The norm along one axis. Its gradient at zero is 0, where that of √(Σx²) would be NaN."""

    def __init__(self, layer: spec.SliceNorm, shape: Shape) -> None:
        super().__init__()
        self.order, self.dim, self.keep = layer.order, 1 + layer.axis % len(shape), len(shape) == 1

    def forward(self, values: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(values, self.order, self.dim, self.keep)
        return norms


class Dropout(nn.Module):
    """Dropout whose randomness is passed in. It applies one mask until the next is drawn.

    So a field is the same function throughout a solve and its backward pass. A mask drawn at each
    call would look like a huge error to the solver, and explode its step count.
    """

    def __init__(self, rate: float, shape: Shape) -> None:
        super().__init__()
        self._keep, self._shape = 1 - rate, shape
        self.mask: Tensor | None = None

    def redraw(self, batch: Tensor, generator: Generator | None) -> None:
        """Draws a mask for the examples of `batch`, or drops nothing without a generator."""
        self.mask = None
        if generator is not None:
            mask = batch.new_empty(len(batch), *self._shape)
            self.mask = mask.bernoulli_(self._keep, generator=generator).div_(self._keep)

    def forward(self, values: Tensor) -> Tensor:
        return values if self.mask is None else values * self.mask
