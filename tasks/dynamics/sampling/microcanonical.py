"""MCLMC on a dynamics model: tuned as on a network, and then made exact by a Metropolis test.

A path's sensitivity to the weights varies enormously from place to place. Without the test, the
sharp places heat the chain: a noise's posterior can be half as wide again as it should be.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bnode.models.dynamics.density import Problem, log_density
from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Transitions
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.jit import inner, kernel
from bnode.tasks.dynamics.starting.starts import find_starts
from bnode.training.chains.chains import Keep
from bnode.training.chains.exact.adjusted import METRICS, advance_adjusted
from bnode.training.chains.exact.chains import MclmcChains, Target
from bnode.training.chains.exact.compiled import ChainRows, CompiledIntegrator, Plan, advance_chain
from bnode.training.chains.pool import Purpose, Threads, generator_of
from bnode.training.checkpoints import State
from bnode.training.observer import Columns, Observer

OWN_METRICS = ("acceptance_rate", "nfe", "rejected_steps", "failed_solves")
SHORTENING, MOST_SHORTENINGS = 0.85, 10


class _Work(NamedTuple):
    problem: Problem
    burn_in: int


class DynamicsMclmc(MclmcChains):
    """A step that meets a solve that fails is rejected, and counts as diverging."""

    def __init__(self, models: Sequence[DynamicsModel], observer: Observer) -> None:
        model, chains = models[0], len(models)
        works = [_Work(each.problem, model.spec.run.burn_in) for each in models]
        integrator = CompiledIntegrator(_density, _advance, works, chains, METRICS)
        target = Target(integrator, _groups(model.layout), model.observations, self._draws)
        blank = torch.zeros(chains, model.layout.size, dtype=torch.float64)
        super().__init__(model.spec, target, blank, integrator.device, observer)
        self._models, self._should_stop = models, observer.should_stop
        self._counts = torch.zeros(3, chains, dtype=torch.float64)
        """Since burn-in, each chain's accepted steps, failed solves and shortenings."""
        self.threads = integrator.threads

    def start(self) -> None:
        seed, chains = self._models[0].spec.run.seed, len(self._models)
        generators = [generator_of(seed, chain, Purpose.START) for chain in range(chains)]
        positions, _ = find_starts(self._models, generators, Threads(chains, self._should_stop))
        self._state = self._state._replace(position=torch.from_numpy(np.array(positions)))
        super().start()
        self._tuning = self._tuner.init(self._state)

    def state_dict(self) -> State:
        return super().state_dict() | {"counts": self._counts.clone()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._counts = state["counts"].clone()

    def report_inputs(self, *, final: bool) -> ReportInputs:
        if not (seen := super().report_inputs(final=final).transitions):
            return ReportInputs()
        steps, (accepted, failed, _) = self.done - self._burn_in, self._counts.numpy()
        transitions = Transitions(
            steps=steps,
            diverging=seen.diverging,
            failed_solves=np.minimum(failed, seen.diverging).tolist(),  # A move has two solves.
            acceptance_rate=(accepted / steps).tolist(),
            energy_error=seen.energy_error,
        )
        return ReportInputs(transitions=transitions)

    def _sample(self, last: int, keep: Keep) -> Tensor:
        """Ends each row with the `OWN_METRICS`. The solver's are means over these steps."""
        tallies = [model.problem.tally for model in self._models]
        for tally in tallies:
            tally.fill(0)
        usual, accepted, sizes = super()._sample(last, keep).split([METRICS - 1, 1, 1], dim=2)
        solves, calls, rejected, failed, *_ = torch.tensor([it[0].item() for it in tallies]).T
        if self.done > self._burn_in:
            self._counts[:2] += torch.stack([accepted.sum(dim=(1, 2)), failed])
        steps = usual.shape[1]
        means = torch.stack([calls / solves, rejected / solves, failed / steps], dim=1)
        return torch.cat([usual, sizes, accepted, means[:, None].expand(-1, steps, -1)], dim=2)

    def _tune(self) -> None:
        """After burn-in the settings stop following the chain, or the test would not be exact.

        Only a divergence still shortens a chain's moves, and only so many times.
        """
        if self.done <= self._burn_in:
            super()._tune()
            return
        tally, shortenings = self._tally, self._counts[2]
        due = (tally.now > tally.last_tuning)[:, 1] & (shortenings < MOST_SHORTENINGS)
        self._tuning.step_size[due] *= SHORTENING
        shortenings += due
        tally.last_tuning.copy_(tally.now)
        self._window = next(self._windows)

    def _columns(self, table: np.ndarray) -> Columns:
        usual, own = np.split(table, [-len(OWN_METRICS)], axis=2)
        return super()._columns(usual) | dict(zip(OWN_METRICS, own.transpose(2, 0, 1), strict=True))

    def _draws(self, positions: Tensor) -> Tensor:
        return torch.from_numpy(np.array(list(map(self._models[0].draw, positions.numpy()))))


def _groups(layout: Layout) -> list[int]:
    """A layer's weights share a scale, and so do its biases. Each named value has its own."""
    sizes = (
        [1] * at.size if name in layout.named else [at.size] for name, at in layout.places.items()
    )
    return [size for group in sizes for size in group]


@inner
def _density(work: _Work, position: Floats, gradient: Floats) -> float:
    return log_density(work.problem, position, gradient)


@kernel
def _advance(work: _Work, chain: ChainRows, plan: Plan, metrics: Floats, spare: Floats) -> None:
    """Its steps all lie on one side of the end of burn-in, as a window of tuning ends there."""
    if plan[0] >= work.burn_in:
        advance_adjusted(_density, work, chain, plan, metrics, spare)
    else:
        advance_chain(_density, work, chain, plan, metrics, spare)
        for step in range(len(metrics)):
            metrics[step, METRICS - 1] = math.nan
