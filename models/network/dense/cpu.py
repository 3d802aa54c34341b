"""A `DensePosterior`'s log density and gradient on the CPU: one kernel that reads its program.

Examples pass through in tiles. Each row of the program holds a tile's values side by side, so every
operation runs along vector registers, and a tile's whole tape stays in the processor's cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from bnode.models.network.dense.cpu_functions import TILE, activate, categorical, gaussian
from bnode.models.network.dense.posterior import DensePosterior, TensorPrior
from bnode.models.network.dense.program import Head, Kind, Operation
from bnode.solvers.runtime.jit import inner, kernel, vectorised
from bnode.solvers.runtime.lanes import (
    LANES,
    Floats,
    add_product,
    add_scaled,
    full,
    load,
    one,
    store,
)

OPERATION = np.dtype([(it, "f4" if it == "factor" else "i8") for it in Operation._fields], True)
PRIOR = np.dtype(list(zip(TensorPrior._fields, ("i8", "i8", "f8", "f8"), strict=True)), True)


class Workspace(NamedTuple):
    """A posterior in the form that the kernel reads, with room for one thread to work in."""

    operations: NDArray[np.void]
    priors: NDArray[np.void]
    tiles: Floats
    examples: int
    head: int
    heads: tuple[int, int, int]
    """The first row of the outputs, how many they are, and the first row of the noises."""
    inputs: int
    temperature: float
    values: Floats
    """Rows of `TILE` numbers, end to end, as are the next two."""
    slopes: Floats
    gradients: Floats
    sums: Floats
    """Each parameter's gradient, with its lanes not yet added up."""

    @classmethod
    def several(cls, posterior: DensePosterior, count: int) -> list["Workspace"]:
        """So many, which share one copy of the data."""
        program, outputs = posterior.program, posterior.program.outputs
        shared = (
            np.array(list(map(tuple, program.operations)), OPERATION),
            np.array(list(map(tuple, posterior.priors)), PRIOR),
            posterior.tiles(TILE).flatten(1).numpy(),
            len(posterior.table),
            int(program.head),
            (outputs.start, len(outputs), program.noises.start),
            program.inputs,
            posterior.temperature,
        )
        sizes = [program.rows * TILE] * 3 + [posterior.size * LANES]
        return [cls(*shared, *map(_aligned, sizes)) for _ in range(count)]


def evaluate(work: Workspace, position: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
    """The kernel as a `Density`."""
    gradient = np.empty(len(position), np.float32)
    value = log_density(work, position.astype(np.float32), gradient)
    return value if math.isfinite(value) else -math.inf, gradient.astype(np.float64)


def _aligned(size: int) -> Floats:
    """torch aligns its memory to the cache's lines, which NumPy does not."""
    return torch.zeros(size).numpy()


@kernel
def log_density(work: Workspace, position: Floats, gradient: Floats) -> float:
    """Writes the gradient at `position` into `gradient`. Both are shaped [parameter]."""
    total = 0.0
    _fill(work.sums, 0)
    for number in range(len(work.tiles)):
        tile = work.tiles[number]
        _fill(work.values[_rows(0, work.inputs)], 0)
        _add(work.values[_rows(0, work.inputs)], 1, tile[_rows(0, work.inputs)])
        for operation in work.operations:
            _forward(operation, work, position)
        _fill(work.gradients, 0)
        total += _log_likelihood(work, tile, min(TILE, work.examples - number * TILE))
        for index in range(len(work.operations) - 1, -1, -1):
            _backward(work.operations[index], work, position)
    for prior in work.priors:
        total += _finish(prior, work, position, gradient)
    return total / work.temperature


@inner
def _forward(operation: Any, work: Workspace, position: Floats) -> None:
    first, width, inputs = operation.target, operation.width, operation.inputs
    target = work.values[_rows(first, width)]
    if operation.kind == Kind.FILL:
        _fill(target, operation.factor)
    elif operation.kind == Kind.ADD:
        _add(target, operation.factor, work.values[_rows(operation.source, width)])
    elif operation.kind == Kind.ACTIVATE:
        activate(operation.activation, target, work.slopes[_rows(first, width)])
    else:
        for row in range(width):
            _fill(
                work.values[_rows(first + row, 1)],
                position[operation.matrix + width * inputs + row],
            )
        source = work.values[_rows(operation.source, inputs)]
        _add_mapped(target, position[operation.matrix :], inputs, 1, source)


@inner
def _backward(operation: Any, work: Workspace, position: Floats) -> None:
    first, width, inputs = operation.target, operation.width, operation.inputs
    target = work.gradients[_rows(first, width)]
    if operation.kind == Kind.ADD:
        _add(work.gradients[_rows(operation.source, width)], operation.factor, target)
    elif operation.kind == Kind.ACTIVATE:
        slopes = work.slopes[_rows(first, width)]
        for at in range(len(target)):
            target[at] *= slopes[at]
    elif operation.kind == Kind.AFFINE:
        sums = work.sums[operation.matrix * LANES :]
        _add_outer(sums, target, work.values[_rows(operation.source, inputs)])
        if operation.source >= work.inputs:
            source = work.gradients[_rows(operation.source, inputs)]
            _add_mapped(source, position[operation.matrix :], 1, inputs, target)


@inner
def _log_likelihood(work: Workspace, tile: Floats, count: int) -> float:
    """Of the tile's first `count` examples. It starts the backward pass."""
    (first, width, noises), values, gradients = work.heads, work.values, work.gradients
    labels = tile[work.inputs * TILE :]
    if work.head == Head.LOGITS:
        logits = _rows(first, width)
        return categorical(values[logits], labels[:count], gradients[logits])
    total, learned = 0.0, work.head == Head.LEARNED_NOISE
    for index in range(width):
        mean, noise = _rows(first + index, 1), _rows(noises + index, 1)
        targets, found = labels[index * TILE :][:count], (gradients[mean], gradients[noise])
        total += gaussian(learned, values[mean], values[noise], targets, found)
    return total


@vectorised
def _finish(prior: Any, work: Workspace, position: Floats, gradient: Floats) -> float:
    """Writes one tensor's gradient, with its prior's. Gives that prior's log density."""
    squares, count = 0.0, prior.stop - prior.start
    for weight in position[prior.start : prior.stop]:
        squares += np.float64(weight) ** 2 / prior.variance
    density, pull = -squares / 2, 1 / prior.variance
    if prior.degrees:
        density = -(prior.degrees + count) / 2 * math.log1p(squares / prior.degrees)
        pull *= (prior.degrees + count) / (prior.degrees + squares)
    for index in range(prior.start, prior.stop):
        lanes, total = work.sums[index * LANES :], np.float32(0)
        for lane in range(LANES):
            total += lanes[lane]
        gradient[index] = (total - pull * position[index]) / work.temperature
    return float(density)


@inner
def _rows(first: int, count: int) -> slice:
    return slice(first * TILE, (first + count) * TILE)


@inner
def _fill(target: Floats, value: float) -> None:
    for at in range(0, len(target), LANES):
        store(target, at, full(np.float32(value)))


@inner
def _add(target: Floats, factor: float, source: Floats) -> None:
    for at in range(0, len(target), LANES):
        store(target, at, add_scaled(load(target, at), np.float32(factor), load(source, at)))


@inner
def _four(first: int, count: int) -> tuple[int, int, int, int]:
    """Four rows from `first`. Past the end they repeat the last, which is then written twice."""
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inner
def _add_mapped(target: Floats, matrix: Floats, down: int, across: int, source: Floats) -> None:
    """target += M source, where M[i, k] is matrix[i × down + k × across]."""
    for first in range(0, len(target) // TILE, 4):
        i, j, m, n = _four(first, len(target) // TILE)
        for at in range(0, TILE, LANES):
            a, b = load(target, i * TILE + at), load(target, j * TILE + at)
            c, d = load(target, m * TILE + at), load(target, n * TILE + at)
            for k in range(len(source) // TILE):
                row = load(source, k * TILE + at)
                a = add_scaled(a, one(matrix, i * down + k * across), row)
                b = add_scaled(b, one(matrix, j * down + k * across), row)
                c = add_scaled(c, one(matrix, m * down + k * across), row)
                d = add_scaled(d, one(matrix, n * down + k * across), row)
            for index, lanes in ((i, a), (j, b), (m, c), (n, d)):
                store(target, index * TILE + at, lanes)


@inner
def _add_outer(sums: Floats, gradients: Floats, source: Floats) -> None:
    """Adds a tile's share to the gradients of a matrix, and of the bias that follows it."""
    width, inputs = len(gradients) // TILE, len(source) // TILE
    for first in range(0, width, 4):
        i, j, m, n = _four(first, width)
        for k in range(inputs):
            a, b = load(sums, (i * inputs + k) * LANES), load(sums, (j * inputs + k) * LANES)
            c, d = load(sums, (m * inputs + k) * LANES), load(sums, (n * inputs + k) * LANES)
            for at in range(0, TILE, LANES):
                row = load(source, k * TILE + at)
                a = add_product(a, load(gradients, i * TILE + at), row)
                b = add_product(b, load(gradients, j * TILE + at), row)
                c = add_product(c, load(gradients, m * TILE + at), row)
                d = add_product(d, load(gradients, n * TILE + at), row)
            for index, lanes in ((i, a), (j, b), (m, c), (n, d)):
                store(sums, (index * inputs + k) * LANES, lanes)
    for index in range(width):
        total = load(sums, (width * inputs + index) * LANES)
        for at in range(0, TILE, LANES):
            total = add_scaled(total, np.float32(1), load(gradients, index * TILE + at))
        store(sums, (width * inputs + index) * LANES, total)
