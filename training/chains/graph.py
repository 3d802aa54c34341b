"""The `Chains` of a network. On a GPU their joint step is replayed as one CUDA graph."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor, nn

from bnode.data.splits import Splits
from bnode.models.network.model import NetworkModel
from bnode.posterior.report.inputs import ReportInputs, StoppedError, stop_check
from bnode.solvers.runtime.cuda import is_capturing
from bnode.spec.network.job import Settings
from bnode.training.chains.chains import Keep, Round
from bnode.training.chains.group import ChainGroup
from bnode.training.chains.launchers import EagerLauncher, GraphLauncher
from bnode.training.checkpoints import State, prefixed, under
from bnode.training.failures import StepError
from bnode.training.monitoring.meter import Meter, meter_for
from bnode.training.monitoring.validation import Validator
from bnode.training.observer import Columns, Divergence, Observer
from bnode.training.tuning.inflation import measure_widenings
from bnode.training.tuning.plan import SamplingPlan

SNAPSHOT_STEPS = 64
# A snapshot ends a round, and a GPU idles between rounds.
GPU_SNAPSHOT_STEPS = 256
MAX_HALVINGS = 3
# A step that ends within this time of a stop is allowed to, so the job can go on from that step.
GRACE_SECONDS = 1.0


class GraphChains:
    def __init__(
        self, settings: Settings, models: Sequence[NetworkModel], splits: Splits, observer: Observer
    ) -> None:
        """Each chain starts from the present weights of its model, which it then moves."""
        plan = SamplingPlan(settings, models[0], len(splits.train.labels))
        self._plan, self._train, self._observer = plan, splits.train, observer
        self._group = ChainGroup(plan, models, splits.train)
        self._validators = [Validator(plan, model, splits, observer.warn) for model in models]
        self.device = self._group.device
        on_gpu, reason = self.device.type == "cuda", models[0].traits.graph_unsupported_reason
        if on_gpu and reason:
            observer.warn(
                f"Steps run many times slower than they would in a CUDA graph, as {reason}."
            )
        self.uses_cuda_graph = on_gpu and not reason
        self._launcher = (GraphLauncher if self.uses_cuda_graph else EagerLauncher)(self._group)
        self.max_round_steps = self._launcher.max_round_steps
        self.snapshot_steps: int | None = GPU_SNAPSHOT_STEPS if on_gpu else SNAPSHOT_STEPS
        self.done = 0
        _allow_interruption(self._group, observer.should_stop)

    def start(self) -> None:
        """The models hold their first weights already."""

    def advance(self, steps: range, keep: Keep) -> Round:
        group, launcher, meter = self._group, self._launcher, self._meter
        steps = steps[: min(launcher.round_steps, group.adapt() - self.done)]
        group.begin_round(steps)
        for step in steps:
            launcher.launch()
            for validator in self._validators:
                validator.after(step)
            if step in keep.steps:
                keep.stage(step, [validator.draw() for validator in self._validators])
            meter.read()
        group.look_ahead(range(steps.stop, self._plan.run.steps + 1)[: launcher.round_steps])
        meter.read_round()
        metrics = group.end_round()

        applied, self.done = range(steps.start, group.done + 1), group.done
        metrics |= self._readings(applied)
        try:
            launcher.settle(len(applied))
        except StepError as error:
            return Round({}, error)
        return Round(metrics if applied else {})

    def state_dict(self) -> State:
        state = self._group.state_dict()
        for number, validator in enumerate(self._validators):
            state |= prefixed(f"{number}.validation", validator.state_dict())
        return state

    def load_state_dict(self, state: State) -> None:
        self._group.load_state_dict(state)
        for number, validator in enumerate(self._validators):
            validator.load_state_dict(under(f"{number}.validation", state))
        self._launcher.reset()
        self.done = self._group.done

    def go_back(self, error: StepError, state: State) -> Divergence:
        """Halves the failed chain's step size. The others retrace their steps."""
        step, chain = self.done + 1, self._group.chains[error.chain]
        # Before the first update, the step size cannot be what went wrong.
        if step == 1 or chain.halvings == MAX_HALVINGS:
            raise self._plan.explain(error, step, chain.model.position, chain.halvings) from error
        self.load_state_dict(state)
        chain.halvings += 1
        for block in chain.ode_blocks:
            block.forget_solves()
        self._observer.warn(
            f"{self._plan.name_of(error.chain)} diverged at step {step}, where {error.symptom}. It "
            f"went back to step {self.done} and on with half the step size. "
            f"{self._plan.sampler.steadying_advice}, to avoid this."
        )
        return Divergence(error.chain, step, self.done, error.symptom, chain.halvings)

    def report_inputs(self, *, final: bool) -> ReportInputs:
        if not (final and self._plan.sampler.samples_posterior):
            return ReportInputs()
        check = stop_check(self._observer.should_stop)
        return ReportInputs(widenings=measure_widenings(self._group, self._train, check))

    @cached_property
    def _meter(self) -> Meter:
        """Made for the first round, as its clock starts with it."""
        return meter_for(self.device, self._observer.warn, self._launcher.hidden_bytes)

    def _readings(self, steps: range) -> Columns:
        """The meter's are of the whole job, so every chain shows the same."""
        scores = [validator.collect(steps) for validator in self._validators]
        readings, shape = self._meter.collect(len(steps)), (len(scores), len(steps))
        shared = {name: np.broadcast_to(column, shape) for name, column in readings.items()}
        return shared | {name: np.stack([each[name] for each in scores]) for name in scores[0]}


def _allow_interruption(group: ChainGroup, should_stop: Callable[[], bool]) -> None:
    """Lets a job stop within a solve or a pass over its data, either of which can take minutes."""
    deadline = None

    def check() -> None:
        nonlocal deadline
        if should_stop():
            deadline = deadline or time.monotonic() + GRACE_SECONDS
            if time.monotonic() >= deadline:
                raise StoppedError

    def before_field(_field: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if not is_capturing(arguments[-1]):
            check()

    for chain in group.chains:
        if chain.probe:
            chain.probe.check = check
        for block in chain.ode_blocks:
            # A fused solve is one kernel, and a hook would keep the field from that engine.
            if block.engine()[0] != "fused":
                block.field.register_forward_pre_hook(before_field)
