"""Whole chains of MCLMC on any compiled density, with a thread to a core of the CPU.

The kernel follows samplers/mcmc/mclmc.py, and draws the same noise as kernels/mclmc.cu.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnode.samplers.mcmc.mclmc import DIVERGENT_ERROR, OUTER_KICK, error_limit
from bnode.solvers.runtime.jit import inlined, inner, kernel, vectorised
from bnode.training.chains.exact.integrator import Walk
from bnode.training.chains.pool import usable_cores

GOLDEN, FIRST_MIX, SECOND_MIX = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)


SPARE_ROWS = 6

Floats = NDArray[np.floating[Any]]
Work = TypeVar("Work")
"""A density's data, and its room to work in."""
LogDensity = Callable[[Work, Any, Any], float]
"""Gives the log density at a position, and writes its gradient into the last argument."""
Plan = tuple[int, int, float]
"""The steps that are done, the moves in a step, and the limit on a move's change in energy."""


class ChainRows(NamedTuple):
    """One chain's row of each tensor of a `Walk`."""

    position: Floats
    velocity: Floats
    gradient: Floats
    log_density: Any
    """An array of one number, as are `step_size`, `memory` and `key`."""
    step_size: Floats
    memory: Floats
    scales: Floats
    totals: Any
    key: Any


class CompiledIntegrator(Generic[Work]):
    device = torch.device("cpu")

    def __init__(
        self,
        log_density: LogDensity[Work],
        advance: Callable[[Work, ChainRows, Plan, Any, Any], None],
        workspaces: Sequence[Work],
        chains: int,
        metrics: int = 4,
    ) -> None:
        """`advance` is a kernel like `advance_chain`, with so many `metrics` for each step.

        There is one of the `workspaces` for each chain, or else one for each thread.
        """
        self._log_density, self._advance, self._workspaces = log_density, advance, workspaces
        self._chains, self.threads = chains, min(len(workspaces), usable_cores())
        self._metrics = metrics
        self._pool = ThreadPoolExecutor(self.threads, "chain")

    def density(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        values, given = np.empty(len(positions)), positions.numpy()
        gradients = np.empty_like(given)

        def evaluate(work: Work, chain: int) -> None:
            values[chain] = self._log_density(work, given[chain], gradients[chain])

        self._each_chain(evaluate)
        return torch.from_numpy(values), torch.from_numpy(gradients)

    def advance(self, walk: Walk, steps: range, substeps: int) -> Tensor:
        parts = *walk.state, *walk.sampler.tensors, walk.totals, walk.keys
        arrays = [part.view(self._chains, -1).numpy() for part in parts]
        limit = error_limit(walk.state.position.shape[1], walk.sampler.energy_error)
        metrics = np.empty((self._chains, len(steps), self._metrics), arrays[0].dtype)

        def move(work: Work, number: int) -> None:
            chain = ChainRows(*(array[number] for array in arrays))
            spare = np.empty((SPARE_ROWS, len(chain.position)), chain.position.dtype)
            self._advance(work, chain, (steps.start - 1, substeps, limit), metrics[number], spare)

        self._each_chain(move)
        return torch.from_numpy(metrics)

    def _each_chain(self, call: Callable[[Work, int], None]) -> None:
        waiting = iter(range(self._chains))
        has_own = len(self._workspaces) == self._chains

        def take_turns(thread: int) -> None:
            for chain in waiting:
                call(self._workspaces[chain if has_own else thread], chain)

        list(self._pool.map(take_turns, range(self.threads)))


@inlined
def advance_chain(
    log_density: LogDensity[Work],
    work: Work,
    chain: ChainRows,
    plan: Plan,
    metrics: Floats,
    spare: Floats,
) -> None:
    """Takes a step for each row of `metrics`. The density has to be an `inner` function."""
    done, substeps, limit = plan
    kept = math.exp(-chain.step_size[0] / chain.memory[0])
    for step in range(len(metrics)):
        errors = diverged = 0.0
        for substep in range(substeps):
            error = abs(move_once(log_density, work, chain, limit, spare))
            sound = error <= limit
            errors += (error if sound else limit) ** 2 / len(chain.position)
            diverged += not error <= DIVERGENT_ERROR
            write_noise(chain.key[0], (done + step) * substeps + substep, spare[2])
            stir(chain.velocity, kept if sound else 0.0, spare[2])
        chain.totals[0] += errors
        chain.totals[1] += diverged
        metrics[step, 0], metrics[step, 1] = chain.log_density[0], length_of(chain.gradient)
        metrics[step, 2], metrics[step, 3] = errors, diverged


@inner
def move_once(
    log_density: LogDensity[Work], work: Work, chain: ChainRows, limit: float, spare: Floats
) -> float:
    """Gives the change in energy. If that is over the limit, only the velocity has changed."""
    position, gradient, size, value = chain.position, chain.gradient, chain.step_size[0], 0.0
    for at in range(len(position)):
        spare[0, at], spare[1, at] = position[at], gradient[at]
    heat = _kick(chain, OUTER_KICK * size)
    for share in (1 - 2 * OUTER_KICK, OUTER_KICK):
        for at in range(len(position)):
            position[at] += size / np.float32(2) * chain.scales[at] * chain.velocity[at]
        value = log_density(work, position, gradient)
        heat += _kick(chain, share * size)
    error: float = heat - (value - chain.log_density[0])
    if abs(error) <= limit:
        chain.log_density[0] = value
    else:
        for at in range(len(position)):
            position[at], gradient[at] = spare[0, at], spare[1, at]
    return error


@vectorised
def _kick(chain: ChainRows, size: float) -> float:
    velocity, gradient, scales = chain.velocity, chain.gradient, chain.scales
    squares = products = 0.0
    for at in range(len(velocity)):
        force = np.float64(scales[at] * gradient[at])
        squares, products = squares + force * force, products + force * velocity[at]
    strength, freedom = math.sqrt(squares) + 1e-30, len(velocity) - 1
    along, turn = products / strength, size * strength / freedom
    lost, excess = -math.expm1(-turn), (1 - along) * math.expm1(-2 * turn) / 2
    pulled = np.float32(lost * (2 - lost + along * lost) / (2 * strength * (1 + excess)))
    kept = np.float32((1 - lost) / (1 + excess))
    for at in range(len(velocity)):
        velocity[at] = pulled * scales[at] * gradient[at] + kept * velocity[at]
    return freedom * (turn + math.log1p(excess))


@inner
def stir(velocity: Floats, kept: float, noise: Floats) -> None:
    fresh = math.sqrt((1 - kept * kept) / len(velocity))
    for at in range(len(velocity)):
        velocity[at] = (kept * velocity[at] if kept else 0.0) + fresh * noise[at]
    shrink = np.float32(1 / length_of(velocity))
    for at in range(len(velocity)):
        velocity[at] *= shrink


@vectorised
def length_of(vector: Floats) -> float:
    squares = 0.0
    for at in range(len(vector)):
        squares += np.float64(vector[at]) ** 2
    return math.sqrt(squares)


@kernel
def write_noise(key: int, move: int, noise: Floats) -> None:
    """Standard normal numbers, by SplitMix64 of a counter and then Box and Muller's rule."""
    pairs = (len(noise) + 1) // 2
    for pair in range(pairs):
        bits = np.uint64(key) + np.uint64(move * pairs + pair) * GOLDEN
        bits = (bits ^ bits >> np.uint64(30)) * FIRST_MIX
        bits = (bits ^ bits >> np.uint64(27)) * SECOND_MIX
        bits ^= bits >> np.uint64(31)
        radius = math.sqrt(-2 * math.log(np.float32(((bits >> np.uint64(40)) + 1) / 2**24)))
        angle = np.float32((bits & np.uint64(0xFFFFFF)) * (math.pi / 2**23))
        noise[min(2 * pair + 1, len(noise) - 1)] = radius * math.sin(angle)
        noise[2 * pair] = radius * math.cos(angle)
