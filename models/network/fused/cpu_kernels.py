"""A convolution, its activation and a 2 × 2 max pool, forward and backward, compiled for the CPU.

A thread takes a chunk of examples, and copies each into a `frame`: channels last, within the
padding's zeros. One row of a filter is then one run of the frame. Only a window's largest value has
a gradient, and behind a ReLU only half of those, so backward visits an eighth of the pixels.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from bnode.solvers.runtime.jit import inner, parallel_kernel, vectorised
from bnode.solvers.runtime.lanes import (
    LANES,
    Floats,
    Integers,
    add_products,
    add_scaled,
    full,
    if_above,
    leak,
    load,
    store,
)

CHUNK = 8


class Layout(NamedTuple):
    side: int
    padding: int
    channels: int
    pitch: int
    """Values in a row of the frame."""
    slope: float


@inner
def _frame(image: Floats, frame: Floats, layout: Layout, outward: bool) -> None:
    """Copies the image in. Or moves it out, and leaves the frame empty."""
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
def forward(
    images: Floats, weights: Floats, layout: Layout, frames: Floats, outcomes: Floats
) -> None:
    """An example's outcome is its values, then their corners, as [row, column, whole lanes]."""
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
    """To the gradient of one filter, and of its bias."""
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
    """To the gradient of each patch."""
    side, run = rows.shape
    for row in range(side):
        for column in range(0, run, LANES):
            weights, within = load(rows, row * run + column), row * pitch + column
            for patch in range(len(starts)):
                at = starts[patch] + within
                store(frame, at, add_scaled(load(frame, at), deltas[patch], weights))


@parallel_kernel
def backward(
    images: Floats,
    filters: Floats,
    layout: Layout,
    frames: Floats,
    starts: Integers,
    deltas: Floats,
    outcomes: Floats,
    gradient: Floats,
    partial_sums: Floats,
    images_gradient: Floats,
) -> None:
    """`filters` are [output, row, run in whole lanes]. A chunk's sums have a last row for the bias.

    `starts` and `deltas` are a chunk's room for one number a window. `images_gradient` is written
    if a chunk has a second frame to work it out in.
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
                _frame(images_gradient[n], own[1], layout, True)
