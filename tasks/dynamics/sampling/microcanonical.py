"""MCLMC on a dynamics model: the chains of a network job, from a warm start of this kind's own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bnode.models.dynamics.density import Problem, log_density
from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.inputs import ReportInputs
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.jit import inner, kernel
from bnode.tasks.dynamics.starting.starts import find_starts
from bnode.training.chains.chains import Keep
from bnode.training.chains.exact.chains import MclmcChains, Target
from bnode.training.chains.exact.compiled import ChainRows, CompiledIntegrator, Plan, advance_chain
from bnode.training.chains.pool import Purpose, Threads, generator_of
from bnode.training.checkpoints import State
from bnode.training.observer import Columns, Observer

SOLVER_METRICS = ("nfe", "rejected_steps", "failed_solves")


class DynamicsMclmc(MclmcChains):
    """A move to where a solve fails is undone, and counts as diverging."""

    def __init__(self, models: Sequence[DynamicsModel], observer: Observer) -> None:
        model, chains, problems = models[0], len(models), [each.problem for each in models]
        integrator = CompiledIntegrator(log_density, _advance, problems, chains)
        target = Target(integrator, _groups(model.layout), model.observations, self._draws)
        blank = torch.zeros(chains, model.layout.size, dtype=torch.float64)
        super().__init__(model.spec, target, blank, integrator.device, observer)
        self._models, self._should_stop = models, observer.should_stop
        self._failed_solves = torch.zeros(chains, dtype=torch.float64)
        self.threads = integrator.threads

    def start(self) -> None:
        seed, chains = self._models[0].spec.run.seed, len(self._models)
        generators = [generator_of(seed, chain, Purpose.START) for chain in range(chains)]
        positions, _ = find_starts(self._models, generators, Threads(chains, self._should_stop))
        self._state = self._state._replace(position=torch.from_numpy(np.array(positions)))
        super().start()
        self._tuning = self._tuner.init(self._state)

    def state_dict(self) -> State:
        return super().state_dict() | {"failed_solves": self._failed_solves.clone()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._failed_solves = state["failed_solves"].clone()

    def report_inputs(self, *, final: bool) -> ReportInputs:
        inputs = super().report_inputs(final=final)
        if seen := inputs.transitions:  # A move has two solves, and both may fail.
            failed = np.minimum(self._failed_solves.numpy(), seen.diverging).tolist()
            inputs.transitions = seen.model_copy(update={"failed_solves": list(map(int, failed))})
        return inputs

    def _sample(self, last: int, keep: Keep) -> Tensor:
        """Adds the `SOLVER_METRICS`, each as its mean over these steps."""
        tallies = [model.problem.tally for model in self._models]
        for tally in tallies:
            tally.fill(0)
        metrics = super()._sample(last, keep)
        solves, calls, rejected, failed, *_ = torch.tensor([it[0].item() for it in tallies]).T
        self._failed_solves += failed * (self.done > self._burn_in)
        steps = metrics.shape[1]
        means = torch.stack([calls / solves, rejected / solves, failed / steps], dim=1)
        return torch.cat([metrics, means[:, None].expand(-1, steps, -1)], dim=2)

    def _columns(self, table: np.ndarray) -> Columns:
        usual, own = np.split(table, [-len(SOLVER_METRICS)], axis=2)
        return super()._columns(usual) | dict(
            zip(SOLVER_METRICS, own.transpose(2, 0, 1), strict=True)
        )

    def _draws(self, positions: Tensor) -> Tensor:
        return torch.from_numpy(np.array(list(map(self._models[0].draw, positions.numpy()))))


def _groups(layout: Layout) -> list[int]:
    """A layer's weights share a scale, and so do its biases. Each named value has its own."""
    sizes = (
        [1] * at.size if name in layout.named else [at.size] for name, at in layout.places.items()
    )
    return [size for group in sizes for size in group]


@inner
def _density(problem: Problem, position: Floats, gradient: Floats) -> float:
    return log_density(problem, position, gradient)


@kernel
def _advance(
    problem: Problem, chain: ChainRows, plan: Plan, metrics: Floats, spare: Floats
) -> None:
    advance_chain(_density, problem, chain, plan, metrics, spare)
