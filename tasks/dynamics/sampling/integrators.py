"""What moves a dynamics job's MCLMC chains: plain steps in burn-in, and adjusted ones after it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from bnode.models.dynamics.density import log_density
from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.problem import Problem
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.jit import inner, kernel
from bnode.training.chains.exact.adjusted import METRICS, advance_adjusted
from bnode.training.chains.exact.compiled import ChainRows, CompiledIntegrator, Plan, advance_chain
from bnode.training.chains.exact.integrator import Integrator, Walk


class Counts(NamedTuple):
    """What the chains did in one call of `advance`. Each is shaped [chain]."""

    accepted: Tensor
    """Steps that passed the Metropolis test. It is NaN in burn-in."""
    solves: Tensor
    calls: Tensor
    rejected: Tensor
    """The solver's rejected steps."""
    failed: Tensor
    """Solves that failed."""


class DynamicsIntegrator(Integrator, Protocol):
    """Its metrics have a fifth column, which is 1 if the step was accepted.

    The steps of one call all lie on one side of the end of burn-in.
    """

    counts: Counts
    hidden_bytes: int
    """As in a `Target`."""


class _Work(NamedTuple):
    problem: Problem
    burn_in: int


class CpuIntegrator(CompiledIntegrator[_Work]):
    counts: Counts
    hidden_bytes = 0

    def __init__(self, models: Sequence[DynamicsModel]) -> None:
        """There is one of the `models` for each chain."""
        works = [_Work(model.problem, model.spec.run.burn_in) for model in models]
        super().__init__(_density, _advance, works, len(models), METRICS)
        self._tallies = [model.problem.tally for model in models]

    def advance(self, walk: Walk, steps: range, substeps: int) -> Tensor:
        for tally in self._tallies:
            tally.fill(0)
        metrics = super().advance(walk, steps, substeps)
        solves, calls, rejected, failed, *_ = torch.tensor([it[0].item() for it in self._tallies]).T
        self.counts = Counts(metrics[..., -1].sum(dim=1), solves, calls, rejected, failed)
        return metrics


@inner
def _density(work: _Work, position: Floats, gradient: Floats) -> float:
    return log_density(work.problem, position, gradient)


@kernel
def _advance(work: _Work, chain: ChainRows, plan: Plan, metrics: Floats, spare: Floats) -> None:
    if plan[0] >= work.burn_in:
        advance_adjusted(_density, work, chain, plan, metrics, spare)
    else:
        advance_chain(_density, work, chain, plan, metrics, spare)
        for step in range(len(metrics)):
            metrics[step, METRICS - 1] = math.nan
