"""A convolution, its activation and a 2 × 2 max pool, forward and backward, compiled for the CPU.

A thread takes a chunk of examples, and copies each into a `frame`: channels last, within the
padding's zeros. One row of a filter is then one run of the frame. Only a window's largest value has
a gradient, and behind a ReLU only half of those, so backward visits an eighth of the pixels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.models.network.fused.conv_pool import ConvPool
from bnode.models.network.layers.simple import Conv
from bnode.solvers.engines.cpu import NEGATIVE_SLOPES
from bnode.solvers.runtime.jit import inner, parallel_kernel, vectorised
from bnode.solvers.runtime.lanes import (
    LANES,
    Floats,
    Integers,
    add_products,
    add_scaled,
    full,
    if_above,
    in_lanes,
    leak,
    load,
    run,
    store,
    whole_lanes,
    widen,
)

CHUNK = 8


class Layout(NamedTuple):
    """The sizes of a filter and of a frame, and the activation's slope below zero."""

    side: int
    padding: int
    channels: int
    pitch: int
    """Values in a row of the frame."""
    slope: float


def apply(sizes: ConvPool, conv: Conv, images: Tensor) -> Tensor:
    """`conv` and the pool after it, on images of shape [batch, channel, height, width]."""
    pitch = (sizes.width + 2 * sizes.padding) * sizes.inputs
    layout = Layout(
        sizes.side, sizes.padding, sizes.inputs, pitch, NEGATIVE_SLOPES[conv.activation]
    )
    pooled: Tensor = _ConvPool.apply(sizes, layout, images.contiguous(), conv.weight, conv.bias)
    return pooled


class _ConvPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sizes: ConvPool, layout: Layout, images: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        weights = in_lanes(torch.cat([bias[None], weight.permute(2, 3, 1, 0).flatten(0, 2)]))
        outcomes = images.new_empty(len(images), 2, *sizes.windows, whole_lanes(sizes.outputs))
        frames = _frames(sizes, layout, images, 1).flatten(1)
        run(_pool_forward, images, weights, layout, frames, outcomes)
        ctx.given = sizes, layout
        ctx.save_for_backward(images, weight, outcomes)
        pooled = outcomes[:, 0, ..., : sizes.outputs].permute(0, 3, 1, 2)
        return pooled.clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sizes, layout), (images, weight, outcomes) = ctx.given, ctx.saved_tensors
        filters = widen(weight.permute(0, 2, 3, 1).flatten(2)).contiguous()
        wanted, grad_images = ctx.needs_input_grad[2], torch.empty_like(images)
        frames = _frames(sizes, layout, images, 1 + wanted)
        sums = images.new_zeros(len(frames), sizes.outputs, sizes.side + 1, filters.shape[2])
        deltas = images.new_empty(len(frames), math.prod(sizes.windows))
        scratch = frames, torch.empty_like(deltas, dtype=torch.int64), deltas
        given = images, filters, layout, *scratch, outcomes, gradient.contiguous()
        run(_pool_backward, *given, sums, grad_images)
        total = sums.sum(dim=0)
        runs = total[:, :-1, : sizes.side * sizes.inputs].unflatten(2, (sizes.side, -1))
        grad_weights = runs.permute(0, 3, 1, 2), total[:, -1, 0]
        return None, None, grad_images if wanted else None, *grad_weights


def _frames(sizes: ConvPool, layout: Layout, images: Tensor, count: int) -> Tensor:
    """`count` empty frames for each chunk, with lanes to spare for a filter's last row."""
    values = (sizes.height + 2 * sizes.padding) * layout.pitch + LANES
    return images.new_zeros(-(-len(images) // CHUNK), count, whole_lanes(values))


@inner
def _frame(image: Floats, frame: Floats, layout: Layout, outward: bool) -> None:
    """Copies the image into the frame, or if `outward` moves it out and empties the frame."""
    channels, height, width = image.shape
    for row in range(height):
        for column in range(width):
            at = (layout.padding + row) * layout.pitch + (layout.padding + column) * channels
            for channel in range(channels):
                if outward:
                    image[channel, row, column] = frame[np.uintp(at + channel)]
                else:
                    frame[np.uintp(at + channel)] = image[channel, row, column]
    for index in range(len(frame) * outward):
        frame[index] = 0


@inner
def _pool_window(frame: Floats, at: int, weights: Floats, weights_at: int, layout: Layout) -> Any:
    """The activated maximum of one window, and its corner's distance from the window's first."""
    run, across, down = layout.side * layout.channels, layout.channels, layout.pitch
    bias, corners = load(weights, weights_at), (0, across, down, down + across)
    sums = bias, bias, bias, bias
    for row in range(layout.side):
        first, row_at = at + row * down, weights_at + (1 + row * run) * LANES
        starts = first, first + across, first + down, first + down + across
        sums = add_products(sums, frame, starts, run, weights, row_at)
    best, corner = sums[0], full(0)
    for index in range(1, 4):
        corner = if_above(sums[index], best, full(corners[index]), corner)
        best = if_above(sums[index], best, sums[index], best)
    return leak(best, best, layout.slope), corner


@inner
def _pool_example(
    image: Floats, weights: Floats, layout: Layout, frame: Floats, outcome: Floats
) -> None:
    _, rows, columns, outputs = outcome.shape
    _frame(image, frame, layout, False)
    for output in range(0, outputs, LANES):
        weights_at = output * (1 + layout.side**2 * layout.channels)
        for row in range(rows):
            for column in range(columns):
                at = 2 * (row * layout.pitch + column * layout.channels)
                best, corner = _pool_window(frame, at, weights, weights_at, layout)
                store(outcome[0], (row * columns + column) * outputs + output, best)
                store(outcome[1], (row * columns + column) * outputs + output, corner)


@parallel_kernel
def _pool_forward(
    images: Floats, weights: Floats, layout: Layout, frames: Floats, outcomes: Floats
) -> None:
    """Fills `outcomes` [example, 2, row, column, lane] with the maxima and their corners."""
    for chunk in prange(len(frames)):
        for n in range(chunk * CHUNK, min(len(images), (chunk + 1) * CHUNK)):
            _pool_example(images[n], weights, layout, frames[chunk], outcomes[n])


@inner
def _find_patches(
    gradient: Floats, outcome: Floats, output: int, layout: Layout, starts: Integers, deltas: Floats
) -> int:
    """Lists the patches of the frame that have a gradient in one output, and says how many.

    It does not branch on them, as the processor would guess wrong every other time.
    """
    count = 0
    for row in range(gradient.shape[1]):
        for column in range(gradient.shape[2]):
            slope = np.float32(1 if outcome[0, row, column, output] > 0 else layout.slope)
            first = 2 * (row * layout.pitch + column * layout.channels)
            starts[np.uintp(count)] = first + int(outcome[1, row, column, output])
            deltas[np.uintp(count)] = delta = gradient[output, row, column] * slope
            count += delta != 0
    return count


@inner
def _add_patches(frame: Floats, pitch: int, starts: Integers, deltas: Floats, sums: Floats) -> None:
    """Adds the listed patches to the gradient of one filter, and of its bias."""
    side, run = len(sums) - 1, sums.shape[1]
    for row in range(side):
        for column in range(0, run, LANES):
            total, within = load(sums, row * run + column), row * pitch + column
            for patch in range(len(starts)):
                total = add_scaled(total, deltas[patch], load(frame, starts[patch] + within))
            store(sums, row * run + column, total)
    sums[side, 0] += _total(deltas)


@vectorised
def _total(values: Floats) -> Any:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    return total


@inner
def _add_filter(frame: Floats, pitch: int, starts: Integers, deltas: Floats, rows: Floats) -> None:
    """Adds one filter to the gradient of each listed patch of the frame."""
    side, run = rows.shape
    for row in range(side):
        for column in range(0, run, LANES):
            weights, within = load(rows, row * run + column), row * pitch + column
            for patch in range(len(starts)):
                at = starts[patch] + within
                store(frame, at, add_scaled(load(frame, at), deltas[patch], weights))


@parallel_kernel
def _pool_backward(
    images: Floats,
    filters: Floats,
    layout: Layout,
    frames: Floats,
    starts: Integers,
    deltas: Floats,
    outcomes: Floats,
    gradient: Floats,
    partial_sums: Floats,
    grad_images: Floats,
) -> None:
    """Adds each chunk's gradient of the filters to `partial_sums`, with the bias's last.

    `filters` are [output, row, run in whole lanes]. `starts` and `deltas` are scratch arrays with
    one number a window for each chunk. `grad_images` is written if each chunk has a second frame.
    """
    for chunk in prange(len(frames)):
        own, sums, at, by = frames[chunk], partial_sums[chunk], starts[chunk], deltas[chunk]
        for n in range(chunk * CHUNK, min(len(images), (chunk + 1) * CHUNK)):
            _frame(images[n], own[0], layout, False)
            for output in range(len(filters)):
                count = _find_patches(gradient[n], outcomes[n], output, layout, at, by)
                _add_patches(own[0], layout.pitch, at[:count], by[:count], sums[output])
                if len(own) > 1:
                    _add_filter(own[1], layout.pitch, at[:count], by[:count], filters[output])
            if len(own) > 1:
                _frame(grad_images[n], own[1], layout, True)
