"""A chain of one of the stochastic-gradient samplers. Its batches are of whole series."""

import math
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from bnode import samplers
from bnode.solvers.dynamics.program import Floats
from bnode.spec.sampling import StochasticSampler
from bnode.spec.timeline import Phase, Timeline
from bnode.tasks.dynamics.sampling.batches import Batches
from bnode.tasks.dynamics.sampling.chain import Arrays, Chain, Metrics
from bnode.tasks.dynamics.sampling.curvature import Scaling
from bnode.tasks.dynamics.sampling.gauges import Gauges
from bnode.tasks.dynamics.sampling.tuning import Tuner
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.tasks.dynamics.target import DynamicsModel
from bnode.training.failures import JobError
from bnode.training.tuning.sampler_setup import KERNELS, schedule_of

MAX_FAILURES_IN_A_ROW = 50
# A log density that falls by this much for each observation, in one step, has exploded.
EXPLOSION = 1e3


class LangevinChain(Chain):
    """There is no accept step. A move to where the solve fails is undone, and its momentum lost."""

    def __init__(
        self, target: DynamicsModel, number: int, modes: Modes | None, sampler: StochasticSampler
    ) -> None:
        super().__init__(target, number, modes)
        tuned = sampler.lacks_step_size

        def kernel(temperature: float) -> Any:
            # Tuning finds a preconditioner and freezes it, which leaves pSGLD with SGLD's rule.
            kind = "sgld" if tuned and sampler.type == "psgld" else sampler.type
            return KERNELS[kind](sampler, samplers.Target(target.observations, temperature))

        self._kernels = {Phase.NOISY: kernel(sampler.temperature)}
        if sampler.explores_quietly:
            self._kernels[Phase.QUIET] = kernel(0)
        # With no noise there is no width to get right, and the step for a temperature of 1 serves.
        self._batches, heated = Batches(target), kernel(sampler.temperature or 1)
        self._tuner = Tuner(target, self._batches, heated) if tuned else None
        self.gauges = Gauges(target, self._batches, heated)
        self._unscaled = Scaling(np.ones(target.layout.size))
        # A tuned chain's schedule gives shares of the tuned step size.
        paced = sampler.with_step_size(1.0) if tuned else sampler
        self._timeline = Timeline(paced, target.spec.run.steps)
        self._schedule, self._noise = schedule_of(self._timeline), torch.Generator()

    @property
    def position(self) -> Floats:
        position: Floats = self._now.position.numpy()
        return position

    def begin(self, position: Floats) -> None:
        self._now = self._kernels[Phase.NOISY].init(torch.from_numpy(position))
        (self._density, self._gradient), self._failures = self._batches.anchor_at(position), 0
        if self._tuner:
            self._tuner.begin(position)

    def _pace(self, step: int) -> tuple[float, Scaling]:
        size, tuner = self._schedule(self._timeline.schedule_step(step)), self._tuner
        return (size * tuner.step_size, tuner.scaling) if tuner else (size, self._unscaled)

    def _move(self, step: int, generator: Generator) -> tuple[float, Floats, Metrics]:
        target, (size, scaling) = self.target, self._pace(step)
        self._noise.manual_seed(int(generator.integers(2**63)))
        # The kernel moves in the scaled coordinates, from an origin at the chain's position.
        moved = self._kernels[self._timeline.phase(step)[0]].step(
            self._now._replace(position=torch.from_numpy(np.zeros_like(self._gradient))),
            torch.from_numpy(scaling.of_gradient(self._gradient) / -target.observations),
            size,
            self._noise,
        )
        position = self.position + scaling.of_move(moved.position.numpy())
        least = self._density - EXPLOSION * target.observations
        density, gradient = self._batches.estimate(position, least, generator)
        if sound := density > least:
            self._now = moved._replace(position=torch.from_numpy(position))
            self._density, self._gradient, self._failures = density, gradient, 0
        else:
            self._stay(step, "the loss exploded" if math.isfinite(density) else target.failure())
        return self._density, self._gradient, {"step_size": size, "diverging": not sound}

    def _stay(self, step: int, cause: str) -> None:
        self._failures += 1
        if self._failures == MAX_FAILURES_IN_A_ROW:
            mend = "Narrow the priors, or use nuts" if self._tuner else "Lower sampler.step_size"
            raise JobError(
                f"Chain {self.number} could take none of the {self._failures} steps up to step "
                f"{step}. In the last, {cause}. {mend}. Any draws so far are kept."
            )
        if hasattr(self._now, "momentum"):
            self._now = self._now._replace(momentum=torch.zeros_like(self._now.momentum))
        if self._tuner and step <= self.target.spec.run.burn_in:
            self._tuner.step_size /= 2  # Until the next tuning.

    def _observe(self, step: int, draw: int | None) -> None:
        super()._observe(step, draw)
        if draw is not None:
            self.gauges.read(draw, self._now, *self._pace(step))
        elif self._tuner and step in self._tuner.steps:
            self._tuner.tune(step, self.position)

    def _state(self) -> Arrays:
        state = {name: part.numpy() for name, part in self._now._asdict().items()}
        state |= {"gradient": self._gradient, "numbers": np.array([self._density, self._failures])}
        state |= self._batches.snapshot() | self.gauges.snapshot()
        return state | (self._tuner.snapshot() if self._tuner else {})

    def _set_state(self, state: Arrays) -> None:
        blank = self._kernels[Phase.NOISY].init(torch.from_numpy(state["position"]))
        self._now = type(blank)(*(torch.from_numpy(state[name]) for name in blank._fields))
        self._gradient, self._density = state["gradient"], float(state["numbers"][0])
        self._failures = int(state["numbers"][1])
        if "anchor" not in state:  # The checkpoint is of version 1, whose jobs all name their step.
            self._batches.anchor_at(self.position)
            return
        self._batches.restore(state)
        self.gauges.restore(state)
        if self._tuner:
            self._tuner.restore(state)
