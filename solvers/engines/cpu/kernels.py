"""One Runge-Kutta step of a dense field and its adjoint, for samples that have a step to take.

The tape is [stage, sample, value]. A row holds the stage's state and then each layer's output, the
last of which is its slope. `deltas` holds their gradients in the same layout. `current` has such a
row for every sample of the batch, with its state and slope between steps. A thread takes BLOCK
samples through the whole step.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange
from numpy.typing import NDArray

from bnode.solvers.runtime.jit import inner, kernel, parallel_kernel, vectorised
from bnode.solvers.runtime.lanes import (
    LANES,
    Floats,
    Integers,
    add_products,
    add_scaled,
    full,
    leak,
    load,
    store,
)

Flags = NDArray[np.bool_]
Tolerance = tuple[int, float, float]
"""The width of the state, rtol and atol."""

BLOCK = 16


class Packed(NamedTuple):
    """A dense field and the method that steps it."""

    tableau: NDArray[np.void]
    """The method, as `Tableau.as_record` gives it in float32."""
    edges: Integers
    """Where the state and each layer's output begin in a row, and then where the row ends."""
    leaks: Floats
    """The slope below zero of each layer's activation."""
    weights: Floats
    """Each layer's bias and weights, in lanes. For backward they are transposed and reversed."""


class Block(NamedTuple):
    """The samples of one thread, and the tape's strides."""

    first: int
    stop: int
    width: int
    stride: int


@inner
def _block(number: int, sizes: Floats, edges: Integers) -> Block:
    first, width = number * BLOCK, edges[-1]
    return Block(first, min(len(sizes), first + BLOCK), width, len(sizes) * width)


@inner
def _weighted_sum(rows: Floats, at: int, stride: int, weights: Floats, stages: range) -> Any:
    total = full(0)
    for stage in stages:
        total = add_scaled(total, weights[stage], load(rows, at + stage * stride))
    return total


@inner
def _multiply(
    rows: Floats, block: Block, source: Integers, target: Integers, weights: Floats, at: int
) -> int:
    """Applies a layer from one part of each row into another. Gives the next weights' place."""
    width, first, count = block.width, source[0], source[1] - source[0]
    last = (block.stop - 1) * width
    for column in range(target[0], target[1], LANES):
        bias = load(weights, at)
        for row in range(block.first * width, block.stop * width, 4 * width):
            # A last group of fewer than four works its last row out again.
            four = (
                row,
                min(row + width, last),
                min(row + 2 * width, last),
                min(row + 3 * width, last),
            )
            starts = four[0] + first, four[1] + first, four[2] + first, four[3] + first
            sums = add_products((bias, bias, bias, bias), rows, starts, count, weights, at + LANES)
            for index in range(4):
                store(rows, four[index] + column, sums[index])
        at += (1 + count) * LANES
    return at


@inner
def _gate(rows: Floats, gates: Floats, block: Block, part: Integers, slope: float) -> None:
    """Multiplies that part of each row by the derivative of the activation at `gates`."""
    for row in range(block.first * block.width, block.stop * block.width, block.width):
        for at in range(row + part[0], row + part[1], LANES):
            store(rows, at, leak(load(gates, at), load(rows, at), slope))


@inner
def _forward(block: Block, tape: Floats, sizes: Floats, model: Packed) -> None:
    tableau, edges, leaks, weights = model
    coupling = tableau[0]["coupling"]
    for stage in range(1, len(coupling)):
        rows, weights_at = tape[stage], 0
        for sample in range(block.first, block.stop):
            for at in range(sample * block.width, sample * block.width + edges[1], LANES):
                mix = _weighted_sum(
                    tape, at + edges[-2], block.stride, coupling[stage], range(stage)
                )
                store(rows, at, add_scaled(load(tape, at), sizes[sample], mix))
        for layer in range(len(leaks)):
            inputs, outputs = edges[layer:], edges[layer + 1 :]
            weights_at = _multiply(rows, block, inputs, outputs, weights, weights_at)
            _gate(rows, rows, block, outputs, leaks[layer])


@vectorised
def _error_norm(tape: Floats, sample: int, size: float, model: Packed, tolerance: Tolerance) -> Any:
    """One sample's error in units of its tolerance, as in `control.error_norm`."""
    weights, slope_at = model.tableau[0]["error"], model.edges[-2]
    width, rtol, atol = tolerance[0], np.float32(tolerance[1]), np.float32(tolerance[2])
    total = zero = np.float32(0)
    for column in range(width):
        mix = zero
        for stage in range(len(weights)):
            mix += weights[stage] * tape[stage, sample, np.uintp(slope_at + column)]
        before, after = tape[0, sample, column], tape[len(weights) - 1, sample, column]
        ratio = size * mix / (atol + rtol * max(abs(before), abs(after)))
        total += ratio * ratio + zero * (after + size * mix)
    return np.sqrt(total / np.float32(width))


@inner
def _gather_slope(block: Block, deltas: Floats, sizes: Floats, model: Packed, stage: int) -> None:
    """Works out the gradient of a stage's slope, from the later stages that used it."""
    coupling, edges = model.tableau[0]["coupling"], model.edges
    later, slope_at = range(stage + 1, len(coupling)), edges[-2]
    for sample in range(block.first, block.stop):
        for at in range(sample * block.width, sample * block.width + edges[1], LANES):
            mix = _weighted_sum(deltas, at, block.stride, coupling[:, stage], later)
            given = load(deltas, at + slope_at) if stage == len(deltas) - 1 else full(0)
            store(deltas[stage], at + slope_at, add_scaled(given, sizes[sample], mix))


@inner
def _pull_back(block: Block, deltas: Floats, tape: Floats, model: Packed, stage: int) -> None:
    """Takes the gradient of a stage's slope back through the layers, to the stage's state."""
    _, edges, leaks, weights = model
    rows, weights_at = deltas[stage], 0
    for layer in range(len(leaks) - 1, -1, -1):
        inputs, outputs = edges[layer:], edges[layer + 1 :]
        _gate(rows, tape[stage], block, outputs, leaks[layer])
        weights_at = _multiply(rows, block, outputs, inputs, weights, weights_at)
    for sample in range(block.first, block.stop):
        for at in range(sample * block.width, sample * block.width + edges[1], LANES):
            total = add_scaled(load(deltas, at), 1, load(rows, at))
            store(deltas, at, total)
            if stage == len(deltas) - 1:  # Its input is the new state.
                store(rows, at, total)


@inner
def _sum_deltas(block: Block, deltas: Floats, edges: Integers, sums: Floats) -> None:
    """Adds the block's deltas to `sums`, which become the gradients of the biases."""
    for stage in range(1, len(deltas)):
        for sample in range(block.first, block.stop):
            row = stage * block.stride + sample * block.width
            for at in range(edges[1], block.width, LANES):
                store(sums, at, add_scaled(load(sums, at), 1, load(deltas, row + at)))


@inner
def _copy_state_and_slope(source: Floats, target: Floats, edges: Integers, wanted: bool) -> None:
    """Copies the state and the slope of one row into another, or zeros if they are not wanted."""
    for first in 0, edges[-2]:
        for at in range(first, first + edges[1], LANES):
            store(target, at, load(source, at) if wanted else full(0))


@parallel_kernel
def step_forward(
    current: Floats,
    samples: Integers,
    sizes: Floats,
    tape: Floats,
    model: Packed,
    tolerance: Tolerance,
    errors: Floats,
) -> None:
    """Fills the tape, and those samples' places in `errors`. A negative size goes back in time."""
    edges = model.edges
    for number in prange((len(sizes) + BLOCK - 1) // BLOCK):
        block = _block(number, sizes, edges)
        for row in range(block.first, block.stop):
            _copy_state_and_slope(current[samples[row]], tape[0, row], edges, True)
        _forward(block, tape, sizes, model)
        for row in range(block.first, block.stop):
            errors[samples[row]] = _error_norm(tape, row, sizes[row], model, tolerance)


@kernel
def advance(
    current: Floats, samples: Integers, accepted: Flags, rows: Floats, edges: Integers
) -> None:
    """Moves each sample whose step was accepted on to the state and the slope in its row."""
    for row in range(len(samples)):
        if accepted[row]:
            _copy_state_and_slope(rows[row], current[samples[row]], edges, True)


@parallel_kernel
def step_backward(
    current: Floats,
    samples: Integers,
    sizes: Floats,
    accepted: Flags,
    tape: Floats,
    model: Packed,
    deltas: Floats,
    sums: Floats,
) -> None:
    """Takes the gradients in `current` from the step's end to its start.

    Each block adds its deltas to its row of `sums`, for the biases.
    """
    edges = model.edges
    for number in prange((len(sizes) + BLOCK - 1) // BLOCK):
        block = _block(number, sizes, edges)
        for row in range(block.first, block.stop):
            _copy_state_and_slope(current[samples[row]], deltas[0, row], edges, accepted[row])
        for stage in range(len(tape) - 1, -1, -1):
            _gather_slope(block, deltas, sizes, model, stage)
            if stage:
                _pull_back(block, deltas, tape, model, stage)
        _sum_deltas(block, deltas, edges, sums[number])
        for row in range(block.first, block.stop):
            if accepted[row]:
                _copy_state_and_slope(deltas[0, row], current[samples[row]], edges, True)
