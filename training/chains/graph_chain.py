"""One of a network's chains: its model, its sampler's state and its random stream."""

import math
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from bnode.data.arrays import Examples, Indices
from bnode.models.network.model import NetworkModel
from bnode.samplers import PSGLD, StochasticGradient
from bnode.samplers.kernel import Kernel
from bnode.spec.network.tuning import Gradient
from bnode.training.chains.batches import augment
from bnode.training.chains.step_check import METRICS, StepStatus, check_step
from bnode.training.chains.streams import on_work_stream
from bnode.training.checkpoints import State, prefixed, under
from bnode.training.randomness import Stream, stream_seed
from bnode.training.tuning.importance import Importance
from bnode.training.tuning.plan import SamplingPlan
from bnode.training.tuning.survey import Probe
from bnode.training.tuning.tuner import Tuner

# A chain can blow up for hundreds of steps before anything overflows. A loss of this many times the
# first is no accident of one batch.
EXPLOSION = 1e4


class StepDensity(NamedTuple):
    """The `BatchDensity` that a chain's sampler sees in one step."""

    plan: SamplingPlan
    model: NetworkModel
    tuner: Tuner | None
    inputs: Tensor
    labels: Tensor
    weights: Tensor | None

    def estimate(self, position: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        inputs = augment(self.inputs, self.plan.data.augment, generator)
        batch = inputs, self.labels, generator, self.weights
        loss, gradient = self.model.loss_and_grad(position, *batch)
        if self.tuner:
            gradient = self.tuner.control(gradient, inputs, self.labels)
        if self.plan.sampler.with_prior:
            gradient = self.plan.target.gradient(gradient, self.model.prior.gradient(position))
        return loss, gradient


class GraphChain:
    """Its tensors change only in place, as a CUDA graph may hold them."""

    def __init__(
        self,
        plan: SamplingPlan,
        model: NetworkModel,
        train: Examples,
        number: int,
        status: StepStatus,
    ) -> None:
        self._plan, self.model, self.status = plan, model, status
        model.has_device_to_itself = plan.sampler.chains == 1
        self.tuner: Tuner | None = None
        self.ode_blocks = list(model.ode_blocks)
        """The blocks that its steps solve, with those of its probe's copy of the model."""
        self.importance: Importance | None = None
        self.probe: Probe | None = None
        is_weighted = plan.data.importance_sampling and plan.gradients.kind is Gradient.PLAIN
        if plan.sampler.is_tuned or is_weighted:
            self.probe = Probe(plan, model, train)
            self.tuner = Tuner(plan, self.probe, number) if plan.sampler.is_tuned else None
            self.importance = Importance(self.probe, number) if is_weighted else None
            self.ode_blocks += self.probe.model.ode_blocks
        seed = stream_seed(plan.run.seed, Stream.NOISE, number)
        self.generator = torch.Generator(model.device).manual_seed(seed)
        self._loss_limit = model.position.new_full([], math.inf)
        self.halvings = 0
        """How often its step size has been halved."""

    @property
    def step_factor(self) -> float:
        """Its step size over the schedule's."""
        return 0.5**self.halvings * (self.tuner.step_size if self.tuner else 1.0)

    @property
    def repeats(self) -> Indices | None:
        """How often its epochs list each example. None while they list each once."""
        return self.probe.repeats if self.probe else None

    def preconditioner(self) -> Tensor:
        """Each parameter's step size over the chain's, shaped [parameter]."""
        if isinstance(self._kernel, PSGLD):
            return 1 / self._kernel.root_mean_square(self._state)
        position = self.model.position
        return self.tuner.scales_at(position) if self.tuner else torch.ones_like(position)

    def adapt(self, done: int) -> int:
        """Does any scoring or tuning that is due. Gives the step after which more is."""
        stops, position = [self._plan.run.steps], self.model.position
        if self.importance:
            with on_work_stream(self.model.device):
                stops.append(self.importance.adapt(done, position))
        if self.tuner:
            if done >= self.tuner.next_stop:
                with on_work_stream(self.model.device):
                    self.tuner.adapt(done, position, self.halvings)
            stops.append(self.tuner.next_stop)
        return min(stops)

    def use(self, kernel: Kernel[Any], *, afresh: bool) -> None:
        """Takes up the kernel of a new phase, with a new state or with the present one."""
        self._kernel = kernel
        self.status.metrics[len(METRICS) :] = math.nan  # For a kernel that has no momentum.
        if afresh:
            self._state = kernel.init(self.model.position)

    def limit_loss(self, first_loss: float) -> None:
        scale = max(1.0, abs(first_loss)) * max(1.0, self._plan.sampler.temperature)
        self._loss_limit.fill_(min(EXPLOSION * scale, torch.finfo(torch.float32).max))

    def has_exploded(self, loss: float) -> bool:
        return float(self._loss_limit) <= loss < math.inf

    def propose(
        self, step_size: Tensor, inputs: Tensor, labels: Tensor, examples: Tensor | None = None
    ) -> Any:
        """The sampler's next state. Whether that is fit to be applied is left in `status`."""
        self.model.buffers.begin_step()
        if self.tuner:
            step_size = step_size * self.tuner.scales_at(self.model.position)
        sampler = StochasticGradient(self._kernel, step_size)
        weights = self.importance.weights[examples] if self.importance else None
        density = StepDensity(self._plan, self.model, self.tuner, inputs, labels, weights)
        state, info = sampler.step(self._state, density, self.generator)
        outcome = info.loss, info.gradient, state.position, self._solver_counts()
        check_step(*outcome, self._loss_limit, self.status)
        if info.kinetic_temperature is not None:
            self.status.metrics[len(METRICS) :] = info.kinetic_temperature
        return state

    def apply(self, proposal: Any, condition: Tensor) -> None:
        """Moves to the proposed state if `condition`, a boolean on the device, is true."""
        for current, proposed in zip(self._state, proposal, strict=True):
            torch.where(condition, proposed, current, out=current)
        self.model.buffers.end_step(condition)

    def state_dict(self) -> State:
        state = {f"state.{index}": part for index, part in enumerate(self._state)}
        state |= prefixed("buffers", self.model.buffers.tensors())
        state |= prefixed("tuning", self.tuner.state_dict() if self.tuner else {})
        state["generator"], state["loss_limit"] = self.generator.get_state(), self._loss_limit
        state["halvings"] = torch.tensor(self.halvings)
        state = {name: part.to("cpu", copy=True).contiguous() for name, part in state.items()}
        # As large as the data set, and never changed in place, so it is not copied.
        return state | prefixed(
            "importance", self.importance.state_dict() if self.importance else {}
        )

    def load_state_dict(self, state: State) -> None:
        for index, part in enumerate(self._state):
            part.copy_(state[f"state.{index}"])
        self.model.buffers.restore(under("buffers", state))
        self.generator.set_state(state["generator"])
        self._loss_limit.copy_(state["loss_limit"])
        self.halvings = int(state["halvings"])
        if self.tuner:
            self.tuner.load_state_dict(under("tuning", state))
        if self.importance:
            self.importance.load_state_dict(under("importance", state))

    def _solver_counts(self) -> Tensor:
        """Each example's field calls and rejected steps, shaped [solve, 2, example]."""
        if not (blocks := self.model.ode_blocks):
            return self.model.position.new_empty(0, 2, 0, dtype=torch.int32)
        counts = torch.stack([count for block in blocks for count in block.last_counts])
        return counts.view(len(blocks), 2, -1)
