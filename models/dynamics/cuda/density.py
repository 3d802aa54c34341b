"""Launches the kernels of a model's likelihood and density, for all chains and series at once."""

import math

import numpy as np
import torch
from torch import Tensor

from bnode.models.dynamics.cuda.program import DensityProgram
from bnode.models.dynamics.cuda.tables import Tables
from bnode.models.dynamics.problem import Problem
from bnode.solvers.runtime.cuda import load_kernels
from bnode.solvers.runtime.headers import WARP
from bnode.spec.dynamics.placing import VALUE_BYTES, solves_at_once, tape_values

COUNTS = 4


class CudaLikelihood:
    """The likelihood of a model that `placing.gpu_obstacle` passes. It can run in a CUDA graph."""

    def __init__(
        self, problem: Problem, chains: int, device: torch.device, beside: int = 0
    ) -> None:
        """It leaves room on the device for so many more chains `beside` its own."""
        self.kernels, tables = load_kernels(DensityProgram.of(problem), device), Tables.of(problem)
        self._tables = tuple(torch.tensor(table, device=device) for table in tables)
        pieces, self._most_seen = np.diff(tables.offsets, axis=0).max(axis=0).tolist()
        self._shared, self._series = len(problem.priors), len(tables.offsets) - 1
        self._max_steps, states = problem.system.max_steps, len(problem.system.atol)
        # Each piece may cost a step more, and the observations at its start take an entry too.
        self._tape_steps = self._max_steps + 2 * pieces
        self._tape_values = tape_values(self._tape_steps, states, self._most_seen)
        sharing = chains + beside
        self._grid = chains, solves_at_once(sharing, self._series, self._tape_values) // sharing
        self.scratch_bytes = VALUE_BYTES * math.prod(self._grid) * self._tape_values
        """What a call takes for its tapes, and frees again."""
        self.counts = torch.zeros(chains, COUNTS, dtype=torch.int64, device=device)
        """Each chain's solves, field calls, rejected steps and failed solves. They only grow."""

    def __call__(self, values: Tensor) -> Tensor:
        """From what is inferred, on its natural scale and shaped [chain, value], in float64.

        Each row of the result holds a log likelihood, and then its gradient by the values.
        """
        parts = values.new_empty(*self._grid, 1 + self._shared)
        own = values.new_empty(len(values), values.shape[1] - self._shared)
        tapes = values.new_empty(*self._grid, self._tape_values - 2 * self._most_seen)
        filters = values.new_empty(*self._grid, self._most_seen, 2)
        given = self._tables, self._series, self._max_steps, values, parts, own, self.counts
        scratch = tapes, self._tape_steps, filters, self._most_seen
        self.kernels.launch("likelihood", self._grid, WARP, *given, *scratch)
        totals = parts.sum(dim=1) if self._grid[1] > 1 else parts[:, 0]
        return torch.cat([totals, own], dim=1) if own.numel() else totals


class CudaDensity:
    """A `TensorDensity` of positions shaped [chain, parameter], which never leaves the device.

    It is the fast path of `log_density`, for a model in which nothing varies between series.
    """

    def __init__(self, problem: Problem, chains: int, device: torch.device) -> None:
        self.likelihood = CudaLikelihood(problem, chains, device)
        self._priors = torch.tensor(problem.priors.view(np.uint8), device=device)

    def __call__(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Each chain's log density, which is −∞ where `log_density` has that, and its gradient."""
        launch, positions = self.likelihood.kernels.launch, positions.contiguous()
        grid, values = (len(positions), 1), torch.empty_like(positions)
        launch("find_values", grid, WARP, self._priors, positions, values)
        totals = self.likelihood(values)
        launch("add_priors", grid, WARP, self._priors, positions, totals)
        return totals[:, 0], totals[:, 1:]
