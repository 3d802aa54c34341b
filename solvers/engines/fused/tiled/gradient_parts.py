"""Cuts a product's weight gradient into the parts that weight_gradients.cu gives to its blocks."""

from typing import NamedTuple

from bnode.solvers.engines.fused.tiled.tiles import NARROW, SIDE, halves_bytes
from bnode.solvers.layered import Layer, UnsupportedFieldError
from bnode.solvers.runtime.headers import ceil_div

GRADIENT_WARPS = 16
MAX_KERNEL = 7
# The 16 × 16 sums that a warp has registers for, by the number of planes.
SQUARES = {1: 12, 2: 6}
# A dense layer has one position for each call of a sample, and so far fewer than an image.
IMAGE_POSITIONS, VECTOR_POSITIONS = (256, 128, 64, 32, 16), (32, 16)


class GradientPart(NamedTuple):
    outputs: int
    """In fragments of 16 channels, like `inputs`."""
    inputs: int
    positions: int
    blocks: int
    shared_bytes: int


def cut_gradient(layer: Layer, image: tuple[int, ...], planes: int, room: int) -> GradientPart:
    """The largest parts that fit in `room` bytes of shared memory."""
    height, width = layer.kernel
    if max(height, width) > MAX_KERNEL:
        raise UnsupportedFieldError(f"the fused convolutions cover windows of {MAX_KERNEL} a side")
    all_outputs, all_inputs = ceil_div(layer.outputs, SIDE), ceil_div(layer.inputs, SIDE)
    down, outputs = _evenly(all_outputs, max(1, SQUARES[planes] // width))
    across, inputs = _evenly(all_inputs + layer.timed, GRADIENT_WARPS // height)
    reach = (height - 1) * layer.dilation[0] * (image[1] if image else 0)
    reach += (width - 1) * layer.dilation[1]
    for positions in IMAGE_POSITIONS if image else VECTOR_POSITIONS:
        needed = halves_bytes(positions + reach + NARROW, SIDE * inputs, planes)
        needed += halves_bytes(positions + NARROW, SIDE * outputs, planes)
        if needed <= room:
            return GradientPart(outputs, inputs, positions, down * across, needed)
    raise UnsupportedFieldError("a convolution's window does not fit in the GPU's shared memory")


def _evenly(count: int, most: int) -> tuple[int, int]:
    """The fewest parts of at most that size, and the least size that they can have."""
    parts = ceil_div(count, most)
    return parts, ceil_div(count, parts)
