"""A convolution, its activation and a 2 × 2 max pool, forward and backward, compiled for the CPU.

A thread takes a chunk of examples, and copies each into a `frame`: channels last, within the
padding's zeros. One row of a filter is then one run of the frame. Only a window's largest value has
a gradient, and behind a ReLU only half of those, so backward visits an eighth of the pixels.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from bnode.solvers.compiling import inner, parallel_kernel
from bnode.solvers.cpu.lanes import (
    LANES,
    Floats,
    add_products,
    add_scaled,
    full,
    if_above,
    leak,
    load,
    store,
)

CHUNK = 8
Runs = tuple[int, int]
"""Where the first begins, and how far it is to the next."""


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
def _add_runs(target: Floats, to: Runs, source: Floats, of: Runs, delta: float, size: Runs) -> None:
    """Adds `delta` times some runs to others. `size` is their number and their length."""
    for row in range(size[0]):
        for column in range(0, size[1], LANES):
            place, values = to[0] + row * to[1] + column, load(source, of[0] + row * of[1] + column)
            store(target, place, add_scaled(load(target, place), delta, values))


@inner
def _pull_back(
    gradient: Floats, outcome: Floats, filters: Floats, layout: Layout, frames: Floats, sums: Floats
) -> None:
    (outputs, rows, columns), (_, side, run) = gradient.shape, filters.shape
    for row in range(rows):
        for column in range(columns):
            first = 2 * (row * layout.pitch + column * layout.channels)
            for output in range(outputs):
                slope = np.float32(1 if outcome[0, row, column, output] > 0 else layout.slope)
                delta = gradient[output, row, column] * slope
                if delta != 0:
                    patch = first + int(outcome[1, row, column, output]), layout.pitch
                    sums[output, side, 0] += delta
                    own = output * (side + 1) * run, run
                    _add_runs(sums, own, frames[0], patch, delta, (side, run))
                    if len(frames) > 1:
                        own = output * side * run, run
                        _add_runs(frames[1], patch, filters, own, delta, (side, run))


@parallel_kernel
def backward(
    images: Floats,
    filters: Floats,
    layout: Layout,
    frames: Floats,
    outcomes: Floats,
    gradient: Floats,
    partial_sums: Floats,
    images_gradient: Floats,
) -> None:
    """`filters` are [output, row, run in whole lanes]. A chunk's sums have a last row for the bias.

    `images_gradient` is written if a chunk has a second frame to work it out in.
    """
    for chunk in prange(len(frames)):
        for n in range(chunk * CHUNK, min(len(images), (chunk + 1) * CHUNK)):
            _frame(images[n], frames[chunk, 0], layout, False)
            _pull_back(
                gradient[n], outcomes[n], filters, layout, frames[chunk], partial_sums[chunk]
            )
            if frames.shape[1] > 1:
                _frame(images_gradient[n], frames[chunk, 1], layout, True)
