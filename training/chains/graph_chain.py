"""One Markov chain: its network, its sampler's state and its random stream."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network.buffers import Buffers
from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.network import Network
from bnode.samplers import PSGLD, FlatWeights
from bnode.samplers.kernel import Kernel, MomentumKernel
from bnode.spec.network.job import JobSpec
from bnode.training.chains.augmentation import augment
from bnode.training.chains.step_check import METRICS, Verdict, review
from bnode.training.chains.streams import on_work_stream
from bnode.training.randomness import Stream, stream_seed
from bnode.training.tuning.probe import Probe
from bnode.training.tuning.sampler_setup import Dynamics
from bnode.training.tuning.tuner import Tuner

# A chain can blow up for hundreds of steps before anything overflows. A loss of this many times the
# first is no accident of one batch.
EXPLOSION = 1e4


class ChainSnapshot(NamedTuple):
    """On the host."""

    state: list[Tensor]
    buffers: dict[str, Tensor]
    generator: Tensor
    loss_limit: float
    halvings: int
    tuning: dict[str, Tensor]
    """The state of its tuner. Empty if its step size was given."""


class Chain:
    def __init__(
        self,
        spec: JobSpec,
        network: Network,
        dynamics: Dynamics,
        train: Examples,
        number: int,
        verdict: Verdict,
    ) -> None:
        self._spec, self.network, self._dynamics, self.verdict = spec, network, dynamics, verdict
        self._weights = FlatWeights(network)
        self._parameters = [weight for weight in network.parameters() if weight.requires_grad]
        self._fused = FusedNetwork(network)
        self.position, self.buffers = self._weights.values, Buffers(network)
        self._own_blocks = list(network.ode_blocks().values())
        self.blocks = list(self._own_blocks)
        """The ODE blocks that its steps solve, with those of its tuner's network."""
        self.probe: Probe | None = None
        self.tuner: Tuner | None = None
        if spec.sampler.is_tuned:
            self.probe = Probe(network, train, spec.data.augment, dynamics.plan.piece_examples)
            self.tuner = Tuner(spec, dynamics, self.probe, number)
            self.blocks += self.probe.network.ode_blocks().values()
        seed = stream_seed(spec.run.seed, Stream.NOISE, number)
        self.generator = torch.Generator(self.position.device).manual_seed(seed)

        self._loss_limit = self.position.new_full([], math.inf)
        self.halvings = 0
        """How often its step size has been halved."""

    @property
    def step_factor(self) -> float:
        """Its step size over the schedule's."""
        return 0.5**self.halvings * (self.tuner.step_size if self.tuner else 1.0)

    def preconditioner(self) -> Tensor:
        """Each parameter's step size over the chain's, shaped [parameter]."""
        if isinstance(self._kernel, PSGLD):
            return 1 / self._kernel.root_mean_square(self._state)
        return self.tuner.scales_at(self.position) if self.tuner else torch.ones_like(self.position)

    def adapt(self, done: int) -> int:
        """Lets its tuner do what is due. Gives the step after which that next has work."""
        if self.tuner is None:
            return self._spec.run.steps
        if done >= self.tuner.next_stop:
            with on_work_stream(self.position.device):
                self.tuner.adapt(done, self.position, self.halvings)
        return self.tuner.next_stop

    def use(self, kernel: Kernel[Any], *, afresh: bool) -> None:
        self._kernel = kernel
        self.verdict.metrics[len(METRICS) :] = math.nan  # For a kernel that has no momentum.
        if afresh:
            self._state = kernel.init(self.position)

    def limit_loss(self, first_loss: float) -> None:
        scale = max(1.0, abs(first_loss)) * max(1.0, self._spec.sampler.temperature)
        self._loss_limit.fill_(min(EXPLOSION * scale, torch.finfo(torch.float32).max))

    def has_exploded(self, loss: float) -> bool:
        return float(self._loss_limit) <= loss < math.inf

    def propose(self, inputs: Tensor, labels: Tensor, step_size: Tensor) -> Any:
        """The sampler's next state. It leaves its `verdict` on that."""
        self.buffers.begin_step()
        if self._spec.data.augment.enabled:
            inputs = augment(inputs, self._spec.data.augment, self.generator)
        loss = self._fused.mean_loss(inputs, labels, self.generator)
        loss_gradient = self._loss_gradient(loss)
        if self.tuner:
            loss_gradient = self.tuner.control(loss_gradient, inputs, labels)
            step_size = step_size * self.tuner.scales_at(self.position)
        gradient = self._dynamics.gradient(loss_gradient, self.position)
        state = self._kernel.step(self._state, gradient, step_size, self.generator)

        outcome = loss.detach(), gradient, state.position, self._solver_counts()
        review(*outcome, self._loss_limit, self.verdict)
        if isinstance(self._kernel, MomentumKernel):
            self.verdict.metrics[len(METRICS) :] = self._kernel.kinetic_temperature(state)
        return state

    def apply(self, proposal: Any, condition: Tensor) -> None:
        for current, proposed in zip(self._state, proposal, strict=True):
            torch.where(condition, proposed, current, out=current)
        self.buffers.end_step(condition)

    def snapshot(self) -> ChainSnapshot:
        state = [part.to("cpu", copy=True) for part in self._state]
        limit, tuning = float(self._loss_limit), self.tuner.snapshot() if self.tuner else {}
        buffers, generator = self.buffers.snapshot(), self.generator.get_state()
        return ChainSnapshot(state, buffers, generator, limit, self.halvings, tuning)

    def restore(self, snapshot: ChainSnapshot) -> None:
        for current, saved in zip(self._state, snapshot.state, strict=True):
            current.copy_(saved)
        self.buffers.restore(snapshot.buffers)
        self.generator.set_state(snapshot.generator)
        self._loss_limit.fill_(snapshot.loss_limit)
        self.halvings = snapshot.halvings
        if self.tuner:
            self.tuner.restore(snapshot.tuning)

    def _loss_gradient(self, loss: Tensor) -> Tensor:
        if self._spec.sampler.chains > 1:  # They leave each other no idle room to fill.
            return self._weights.gradient(loss)
        with self._fused.side_stream.open():
            parts = torch.autograd.grad(loss, self._parameters)
        return torch.cat([part.flatten() for part in parts])

    def _solver_counts(self) -> Tensor:
        if not (blocks := self._own_blocks):
            return self.position.new_empty(0, 2, 0, dtype=torch.int32)
        counts = torch.stack([count for block in blocks for count in block.last_counts])
        return counts.view(len(blocks), 2, -1)
