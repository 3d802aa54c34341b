"""The pairs of a convolution and a pool that run as one stage, on either kind of device."""

from dataclasses import dataclass
from typing import Self

from torch import nn

from bnode.models.network.layers.simple import Conv
from bnode.spec.dataset import Shape

# A larger filter's patch does not fit in a thread's registers.
MAX_SIDE = 5
# Products for one example, past which torch's kernels make up for their passes over the memory.
MAX_PRODUCTS = 4 << 20


@dataclass(frozen=True)
class ConvPool:
    """A small, square convolution of stride 1, and then a 2 × 2 max pool."""

    inputs: int
    height: int
    width: int
    outputs: int
    side: int
    padding: int

    @classmethod
    def of(cls, conv: Conv, pool: nn.MaxPool2d, shape: Shape) -> Self | None:
        """The sizes of that pair on images of `shape`, or None if no kernel covers it."""
        side, padding = conv.kernel_size[0], int(conv.padding[0])
        window = conv.kernel_size, conv.padding, conv.stride, conv.dilation, conv.groups
        covered = (
            window == ((side, side), (padding, padding), (1, 1), (1, 1), 1)
            and (pool.kernel_size, pool.stride, pool.padding) == ((2, 2), (2, 2), (0, 0))
            and not pool.ceil_mode
            and padding < side <= MAX_SIDE
            and conv.weight.numel() * shape[1] * shape[2] <= MAX_PRODUCTS
        )
        if not covered:
            return None
        return cls(shape[0], shape[1], shape[2], conv.out_channels, side, padding)

    @property
    def windows(self) -> tuple[int, int]:
        """The height and the width of the pooled image."""
        growth = 2 * self.padding - self.side + 1
        return (self.height + growth) // 2, (self.width + growth) // 2
