"""MCLMC on a dynamics model: tuned as on a network, and then made exact by a Metropolis test.

A path's sensitivity to the weights varies enormously from place to place. Without the test, the
sharp places heat the chain: a noise's posterior can be half as wide again as it should be.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Transitions
from bnode.tasks.dynamics.sampling.integrators import DynamicsIntegrator
from bnode.tasks.dynamics.starting.starts import find_starts
from bnode.training.chains.chains import Keep
from bnode.training.chains.exact.adjusted import METRICS
from bnode.training.chains.exact.chains import MclmcChains, Target
from bnode.training.chains.pool import Purpose, Threads, generator_of
from bnode.training.checkpoints import State
from bnode.training.failures import FailedSolveError
from bnode.training.observer import Columns, Observer

OWN_METRICS = ("acceptance_rate", "nfe", "rejected_steps", "failed_solves")
SHORTENING, MOST_SHORTENINGS = 0.85, 10


class DynamicsMclmc(MclmcChains):
    """A step that meets a solve that fails is rejected, and counts as diverging."""

    def __init__(
        self, models: Sequence[DynamicsModel], integrator: DynamicsIntegrator, observer: Observer
    ) -> None:
        """Each of the `models` finds a start. The chains share those in turn."""
        model, chains, device = models[0], models[0].spec.sampler.chains, integrator.device
        sizes = _groups(model.layout), model.observations
        target = Target(integrator, *sizes, self._draws, integrator.hidden_bytes)
        blank = torch.zeros(chains, model.layout.size, dtype=torch.float64)
        super().__init__(model.spec, target, blank, device, observer)
        self._models, self._integrator, self._should_stop = models, integrator, observer.should_stop
        self._counts = torch.zeros(3, chains, dtype=torch.float64, device=device)
        """Since burn-in, each chain's accepted steps, failed solves and shortenings."""

    def start(self) -> None:
        seed, count = self._models[0].spec.run.seed, len(self._models)
        generators = [generator_of(seed, number, Purpose.START) for number in range(count)]
        starts, _ = find_starts(self._models, generators, Threads(count, self._should_stop))
        positions = torch.tensor(np.resize(starts, self._state.position.shape), device=self.device)
        if not self._integrator.density(positions)[0].isfinite().all():
            raise FailedSolveError(
                "The model is too stiff at its best fits for a GPU's solver: set run.device to cpu."
            )
        self._state = self._state._replace(position=positions)
        super().start()
        self._tuning = self._tuner.init(self._state)

    def state_dict(self) -> State:
        return super().state_dict() | {"counts": self._counts.to("cpu", copy=True)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._counts = state["counts"].to(self.device, copy=True)

    def report_inputs(self, *, final: bool) -> ReportInputs:
        if not (seen := super().report_inputs(final=final).transitions):
            return ReportInputs()
        steps, (accepted, failed, _) = self.done - self._burn_in, self._counts.cpu().numpy()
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
        usual, accepted, sizes = super()._sample(last, keep).split([METRICS - 1, 1, 1], dim=2)
        counts, (shown, steps, _) = self._integrator.counts, usual.shape
        if self.done > self._burn_in:
            self._counts[:2] += torch.stack([counts.accepted, counts.failed])
        of_solves = (count / counts.solves for count in (counts.calls, counts.rejected))
        means = torch.stack([*of_solves, counts.failed / steps], dim=1)[:shown]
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
        return torch.from_numpy(np.array(list(map(self._models[0].draw, positions.cpu().numpy()))))


def _groups(layout: Layout) -> list[int]:
    """A layer's weights share a scale, and so do its biases. Each named value has its own."""
    sizes = (
        [1] * at.size if name in layout.named else [at.size] for name, at in layout.places.items()
    )
    return [size for group in sizes for size in group]
