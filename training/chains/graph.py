"""A job's chains, which share a device and its copy of the data, and take each step together.

Steps run in rounds. The host uploads a round's batches and step sizes, launches its steps without
waiting, and reads their metrics back at the end. A step takes its inputs from, and leaves its
metrics in, the row of those tables that a counter on the device points at, so that every step is
the same sequence of kernels and can be replayed as a CUDA graph.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network.network import Network
from bnode.samplers.kernel import MomentumKernel
from bnode.solvers import SolverError
from bnode.spec.network.job import JobSpec
from bnode.spec.network.tuning import Gradient
from bnode.spec.timeline import Phase
from bnode.training.chains.feeds import MAX_ROUND_STEPS, open_feed
from bnode.training.chains.graph_chain import Chain, ChainSnapshot
from bnode.training.chains.metrics_buffer import MetricsBuffer
from bnode.training.chains.step_check import METRICS
from bnode.training.chains.streams import side_by_side
from bnode.training.failures import StepError
from bnode.training.observer import Columns
from bnode.training.tuning.sampler_setup import Dynamics


class Snapshot(NamedTuple):
    step: int
    device_type: str
    chains: list[ChainSnapshot]


class GraphChains:
    def __init__(self, spec: JobSpec, networks: Sequence[Network], train: Examples) -> None:
        self.dynamics = dynamics = Dynamics(spec, networks[0], len(train.labels))
        self._batch_size, self._timeline = dynamics.plan.step_examples, spec.timeline
        self._step_size = lru_cache(2 * MAX_ROUND_STEPS)(dynamics.step_size)
        self.device = device = networks[0].gain.device
        has_momentum = isinstance(dynamics.kernel(Phase.NOISY), MomentumKernel)
        names = [*METRICS, *["kinetic_temperature"] * has_momentum]
        self._ledger = MetricsBuffer(names, len(networks), MAX_ROUND_STEPS, device)
        self.chains = [
            Chain(spec, network, dynamics, train, number, self._ledger.verdicts[number])
            for number, network in enumerate(networks)
        ]
        self._feed = open_feed(spec, train, device, whole=dynamics.plan.kind is Gradient.WHOLE)
        self.max_round_steps = self._feed.max_round_steps
        self.done = 0
        """The steps that have been applied."""
        self.phase: Phase | None = None
        """That of the next step. A graph captured in one phase is no good in another."""
        self._enter_phase()

        self._planned_sizes = np.empty((0, len(networks)))
        self._step_sizes = torch.zeros(MAX_ROUND_STEPS, len(networks), device=device)

    @property
    def positions(self) -> list[Tensor]:
        return [chain.position for chain in self.chains]

    def draws(self) -> list[Tensor]:
        """Each chain's weights and buffers, as one vector."""
        return [chain.buffers.appended_to(chain.position) for chain in self.chains]

    def adapt(self) -> int:
        """Lets the tuners do what is due. Gives the last step that the next round may take."""
        last = self._timeline.phase(self.done + 1)[1]
        for number, chain in enumerate(self.chains):
            with _blaming(number):
                last = min(last, chain.adapt(self.done))
        return last

    def begin_round(self, steps: range) -> None:
        """`steps` follow those that are done, and end no later than `adapt` allowed."""
        self._feed.begin_round(steps)
        sizes = [self._step_size(step) for step in steps]
        self._planned_sizes = np.outer(sizes, [chain.step_factor for chain in self.chains])
        self._step_sizes[: len(steps)].copy_(torch.from_numpy(self._planned_sizes))
        self._ledger.begin_round()

    def look_ahead(self, steps: range) -> None:
        """Works out what the next round is likely to need, while the device is busy with this."""
        self._feed.look_ahead(steps)
        for step in steps:
            self._step_size(step)

    def step(self) -> None:
        """A step that one chain cannot take is taken by none, and nor is the rest of its round."""
        batches = (part.split(self._batch_size) for part in self._feed.batch(self._ledger.row))
        step_sizes = self._step_sizes.index_select(0, self._ledger.row)[0].split(1)
        given = enumerate(zip(*batches, step_sizes, strict=True))
        proposals = side_by_side(self.device, [partial(self._propose, *each) for each in given])
        self._ledger.enter_verdicts()
        for chain, proposal in zip(self.chains, proposals, strict=True):
            chain.apply(proposal, self._ledger.healthy)

    def end_round(self) -> Columns:
        """Waits for the device. Gives the metrics of the steps that were applied."""
        applied = int(self._ledger.row)
        columns = self._ledger.read(applied) | {"step_size": self._planned_sizes[:applied].T}
        columns["nfe"] /= self._batch_size
        if applied and not self.done:
            for chain, loss in zip(self.chains, columns["loss"][:, 0], strict=True):
                chain.limit_loss(loss)
        self.done += applied
        self._enter_phase()
        return columns

    def refusal(self) -> StepError:
        """Why the only step of the last round was not applied."""
        number = [bool(chain.verdict.sound) for chain in self.chains].index(False)
        if self.chains[number].has_exploded(loss := self._ledger.read(1)["loss"][number, 0]):
            return StepError(number, f"the loss had exploded to {loss:.3g}")
        return StepError(number, "the loss, its gradient or the new weights were not finite")

    def snapshot(self) -> Snapshot:
        return Snapshot(self.done, self.device.type, [chain.snapshot() for chain in self.chains])

    def restore(self, snapshot: Snapshot) -> None:
        self.done = snapshot.step
        self._enter_phase()
        for chain, saved in zip(self.chains, snapshot.chains, strict=True):
            chain.restore(saved)

    def _propose(self, number: int, given: Sequence[Tensor]) -> Any:
        with _blaming(number):
            return self.chains[number].propose(*given)

    def _enter_phase(self) -> None:
        before, (self.phase, _) = (
            self.phase,
            self._timeline.phase(min(self.done + 1, self._timeline.steps)),
        )
        if self.phase is not before:
            afresh = before is None or Phase.WARM in (before, self.phase)
            for chain in self.chains:
                chain.use(self.dynamics.kernel(self.phase), afresh=afresh)


@contextmanager
def _blaming(chain: int) -> Iterator[None]:
    try:
        yield
    except SolverError as error:
        raise StepError(chain, error) from error
    except FloatingPointError as error:
        raise StepError(chain, str(error)) from error
