"""A network's chains, which share a device and its copy of the data, and take each step together.

Steps run in rounds. The host uploads a round's batches and step sizes, launches its steps without
waiting, and reads their metrics back at the end. A step takes its inputs from, and leaves its
metrics in, the row of those tables that a counter on the device points at, so that every step is
the same sequence of kernels and can be replayed as a CUDA graph.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network.model import NetworkModel
from bnode.samplers.kernel import MomentumKernel
from bnode.solvers import SolverError
from bnode.spec.timeline import Phase
from bnode.training.chains.feeds import MAX_ROUND_STEPS, open_feed
from bnode.training.chains.graph_chain import GraphChain
from bnode.training.chains.step_check import METRICS, MetricsBuffer
from bnode.training.chains.streams import side_by_side
from bnode.training.checkpoints import State, prefixed, under
from bnode.training.failures import StepError
from bnode.training.observer import Columns
from bnode.training.tuning.plan import SamplingPlan


class ChainGroup:
    def __init__(self, plan: SamplingPlan, models: Sequence[NetworkModel], train: Examples) -> None:
        self.plan, self.device = plan, models[0].device
        self._step_size = lru_cache(2 * MAX_ROUND_STEPS)(plan.step_size)
        has_momentum = isinstance(plan.kernel(Phase.NOISY), MomentumKernel)
        names = [*METRICS, *["kinetic_temperature"] * has_momentum]
        self._metrics = MetricsBuffer(names, len(models), MAX_ROUND_STEPS, self.device)
        self.chains = [
            GraphChain(plan, model, train, number, self._metrics.statuses[number])
            for number, model in enumerate(models)
        ]
        self._feed = open_feed(plan, train, self.device)
        self.max_round_steps = self._feed.max_round_steps
        self.done = 0
        """How many steps have been applied."""
        self.phase: Phase | None = None
        """The phase of the next step. A graph captured in one phase is no good in another."""
        self._enter_phase()

        self._planned_sizes = np.empty((0, len(models)))
        self._step_sizes = models[0].position.new_zeros(MAX_ROUND_STEPS, len(models))

    @property
    def positions(self) -> list[Tensor]:
        return [chain.model.position for chain in self.chains]

    def adapt(self) -> int:
        """Lets the chains do what is due. Gives the last step that the next round may take."""
        last = self.plan.timeline.phase(self.done + 1)[1]
        for number, chain in enumerate(self.chains):
            with _blaming(number):
                last = min(last, chain.adapt(self.done))
        return last

    def begin_round(self, steps: range) -> None:
        """`steps` follow those that are done, and end no later than `adapt` allowed."""
        self._feed.repeat([chain.repeats for chain in self.chains])
        self._feed.begin_round(steps)
        sizes = [self._step_size(step) for step in steps]
        self._planned_sizes = np.outer(sizes, [chain.step_factor for chain in self.chains])
        self._step_sizes[: len(steps)].copy_(torch.from_numpy(self._planned_sizes))
        self._metrics.begin_round()

    def look_ahead(self, steps: range) -> None:
        """Works out what the next round is likely to need, while the device is busy with this."""
        self._feed.look_ahead(steps)
        for step in steps:
            self._step_size(step)

    def step(self) -> None:
        """A step that one chain cannot take is taken by none, and nor is the rest of its round."""
        row, size = self._metrics.row, self.plan.gradients.step_examples
        batches = [part.split(size) for part in self._feed.batch(row)]
        examples = [self._feed.examples(row).split(size)] if self.chains[0].importance else []
        step_sizes = self._step_sizes.index_select(0, row)[0].split(1)
        given = enumerate(zip(step_sizes, *batches, *examples, strict=True))
        proposals = side_by_side(self.device, [partial(self._propose, *each) for each in given])
        self._metrics.record_step()
        for chain, proposal in zip(self.chains, proposals, strict=True):
            chain.apply(proposal, self._metrics.healthy)

    def end_round(self) -> Columns:
        """Waits for the device. Gives the applied steps' metrics, each shaped [chain, step]."""
        applied = int(self._metrics.row)
        columns = self._metrics.read(applied) | {"step_size": self._planned_sizes[:applied].T}
        columns["nfe"] /= self.plan.gradients.step_examples
        if applied and not self.done:
            for chain, loss in zip(self.chains, columns["loss"][:, 0], strict=True):
                chain.limit_loss(loss)
        self.done += applied
        self._enter_phase()
        return columns

    def refusal(self) -> StepError:
        """Why the only step of the last round was not applied."""
        number = [bool(chain.status.sound) for chain in self.chains].index(False)
        if self.chains[number].has_exploded(loss := self._metrics.read(1)["loss"][number, 0]):
            return StepError(number, f"the loss had exploded to {loss:.3g}")
        return StepError(number, "the loss, its gradient or the new weights were not finite")

    def state_dict(self) -> State:
        """The batches follow from the seed and the step, so the step stands for their order."""
        state = {"step": torch.tensor(self.done)}
        for number, chain in enumerate(self.chains):
            state |= prefixed(number, chain.state_dict())
        return state

    def load_state_dict(self, state: State) -> None:
        self.done = int(state["step"])
        self._enter_phase()
        for number, chain in enumerate(self.chains):
            chain.load_state_dict(under(number, state))

    def _propose(self, number: int, given: Sequence[Tensor]) -> Any:
        with _blaming(number):
            return self.chains[number].propose(*given)

    def _enter_phase(self) -> None:
        before, timeline = self.phase, self.plan.timeline
        self.phase, _ = timeline.phase(min(self.done + 1, timeline.steps))
        if self.phase is not before:
            afresh = before is None or Phase.WARM in (before, self.phase)
            for chain in self.chains:
                chain.use(self.plan.kernel(self.phase), afresh=afresh)


@contextmanager
def _blaming(chain: int) -> Iterator[None]:
    try:
        yield
    except SolverError as error:
        raise StepError(chain, error) from error
    except FloatingPointError as error:
        raise StepError(chain, str(error)) from error
