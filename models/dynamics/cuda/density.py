"""Launches the density's kernel, for all chains and series at once."""

import math
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnode.models.dynamics.cuda.program import DensityProgram
from bnode.models.dynamics.density import Problem
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.cuda import load_kernels
from bnode.solvers.runtime.headers import WARP
from bnode.spec.dynamics.placing import VALUE_BYTES, solves_at_once, tape_values

COUNTS = 4


class CudaDensity:
    """A `TensorDensity` of positions shaped [chain, parameter], in float64.

    It is the fast path of `log_density`, for a model that `placing.gpu_obstacle` passes. It can
    run in a CUDA graph.
    """

    def __init__(
        self, problem: Problem, chains: int, device: torch.device, beside: int = 0
    ) -> None:
        """It leaves room on the device for so many more chains `beside` its own."""
        self.device, self._kernels = device, load_kernels(DensityProgram.of(problem), device)
        offsets = np.column_stack([problem.offsets["pieces"], problem.offsets["observations"]])
        tables: tuple[NDArray[np.generic], ...] = (
            *(problem.priors.view(np.uint8), problem.values),
            *(offsets.astype(np.int32), problem.initial_places.astype(np.int32)),
            *(_pieces(problem), _observations(problem)),
        )
        self._problem = tuple(torch.tensor(table, device=device) for table in tables)
        self._series, seen = len(offsets) - 1, int(np.diff(offsets[:, 1]).max())
        self._max_steps, self._most_seen = problem.system.max_steps, seen
        self._tape_steps = self._max_steps + _most_pieces(problem)
        self._tape_values = tape_values(self._tape_steps, len(problem.system.atol), seen)
        sharing = chains + beside
        self._grid = chains, solves_at_once(sharing, self._series, self._tape_values) // sharing
        self.scratch_bytes = VALUE_BYTES * math.prod(self._grid) * self._tape_values
        """What a call takes for its tapes, and frees again."""
        self.counts = torch.zeros(chains, COUNTS, dtype=torch.int64, device=device)
        """Each chain's solves, field calls, rejected steps and failed solves. They only grow."""

    def __call__(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Each chain's log density, which is −∞ where `log_density` has that, and its gradient."""
        parts = positions.new_empty(*self._grid, positions.shape[1] + 1)
        given = (
            self._problem,
            self._series,
            self._max_steps,
            positions.contiguous(),
            parts,
            self.counts,
        )
        tapes = parts.new_empty(*self._grid, self._tape_values - 2 * self._most_seen)
        filters = parts.new_empty(*self._grid, self._most_seen, 2)
        scratch = tapes, self._tape_steps, filters, self._most_seen
        self._kernels.launch("density", self._grid, WARP, *given, *scratch)
        totals = parts.sum(dim=1) if self._grid[1] > 1 else parts[:, 0]
        return totals[:, -1], totals[:, :-1]


def _most_pieces(problem: Problem) -> int:
    """The most that one solve crosses. A series' inputs may go on far beyond its fitted times."""
    starts, times, most = problem.courses.forcing.starts, problem.courses.times, 0
    for here, after in pairwise(problem.offsets):
        if after["times"] > here["times"]:
            own = starts[here["pieces"] : after["pieces"]]
            most = max(most, int(own.searchsorted(times[after["times"] - 1])))
    return most


def _pieces(problem: Problem) -> Floats:
    """A `Piece` for each row. The kernel fills in the line of time itself."""
    starts, lines = problem.courses.forcing
    return np.column_stack([starts, np.zeros((len(starts), 2)), lines.reshape(len(starts), -1)])


def _observations(problem: Problem) -> Floats:
    """An `Observation` for each row."""
    seen, offsets = problem.observations, problem.offsets
    times = seen["time"] + offsets["times"][:-1].repeat(np.diff(offsets["observations"]))
    own = seen["column"], seen["value"], np.where(seen["back"], seen["gap"], -1)
    return np.column_stack([*own, problem.courses.times[times], problem.inputs[times]])
