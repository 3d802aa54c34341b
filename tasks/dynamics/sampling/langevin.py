"""The stochastic-gradient samplers on a dynamics model. Their batches are of whole series."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from bnode.samplers import PSGLD, Target
from bnode.samplers.adaptation.heating import Direction, inflation
from bnode.samplers.sampler import Floats
from bnode.spec.job import Run
from bnode.spec.sampling import StochasticSampler
from bnode.spec.timeline import Phase, Timeline
from bnode.tasks.dynamics.sampling.batches import Anchor, Batches
from bnode.tasks.dynamics.sampling.curvature import LinearMap, sharpest
from bnode.tasks.dynamics.sampling.tuning import LangevinTuner, Tuning
from bnode.training.tuning.plan import kernel_of, schedule_of

MAX_FAILURES_IN_A_ROW = 50
# A log density that falls by this much for each observation, in one step, has exploded.
EXPLOSION = 1e3


class StuckError(RuntimeError):
    """A chain has failed to move for many steps. The message follows the chain's name."""


@dataclass(frozen=True)
class LangevinState:
    position: Floats
    gradient: Floats
    log_density: float
    """The density and its gradient are estimates, if the job takes batches."""
    kernel: Any
    """The kernel's state, in the scaled coordinates. Its position is the latest move."""
    anchor: Anchor
    tuning: Tuning | None
    """None if the spec names a step size."""
    failures: int = 0
    """How many of the latest steps were undone, with none between them that was not."""
    steps: int = 0


class LangevinInfo(NamedTuple):
    step_size: float
    diverging: bool
    """Whether the step was undone."""


class ScaledLangevin:
    """A `Sampler` that runs a kernel in coordinates where the posterior's curvature is even.

    There is no accept step. A move to where the solve fails is undone, and its momentum lost.
    """

    def __init__(self, sampler: StochasticSampler, run: Run, observations: int) -> None:
        tuned, self._burn_in = sampler.lacks_step_size, run.burn_in

        def kernel(temperature: float) -> Any:
            return kernel_of(sampler, Target(observations, temperature), tuned=tuned)

        self._kernels = {Phase.NOISY: kernel(sampler.temperature)}
        if sampler.explores_quietly:
            self._kernels[Phase.QUIET] = kernel(0)
        # With no noise there is no width to get right, and the step for a temperature of 1 serves.
        self.kernel = kernel(sampler.temperature or 1)
        self._tuner = LangevinTuner(self.kernel, run.burn_in)
        # A tuned chain's schedule gives shares of the tuned step size.
        self._timeline = Timeline(sampler.with_step_size(1.0) if tuned else sampler, run.steps)
        self._schedule, self._is_tuned = schedule_of(self._timeline), tuned

    def init(self, position: Floats, density: Batches, generator: Generator) -> LangevinState:
        anchor, at_rest = density.anchor_at(position), self.kernel.init(_origin(position))
        tuning = self._tuner.init(density, position) if self._is_tuned else None
        return LangevinState(position, anchor.gradient, anchor.log_density, at_rest, anchor, tuning)

    def step(
        self, state: LangevinState, density: Batches, generator: Generator
    ) -> tuple[LangevinState, LangevinInfo]:
        state, count = replace(state, steps=state.steps + 1), density.model.observations
        size, scaling = self._pace(state)
        moved = self._kernels[self._timeline.phase(state.steps)[0]].step(
            state.kernel._replace(position=_origin(state.position)),
            torch.from_numpy(scaling.of_gradient(state.gradient) / -count),
            size,
            torch.Generator().manual_seed(int(generator.integers(2**63))),
        )
        position = state.position + scaling.of_move(moved.position.numpy())
        least = state.log_density - EXPLOSION * count
        value, gradient, anchor = density.estimate(position, state.anchor, least, generator)
        if sound := value > least:
            found = position, gradient, value, moved, anchor
            state = LangevinState(*found, state.tuning, steps=state.steps)
        else:
            cause = "the loss exploded" if math.isfinite(value) else density.model.failure()
            state = self._stay(state, cause)
        if state.tuning and state.steps in self._tuner.steps:
            tuning = self._tuner.tune(state.tuning, density, state.position, state.steps)
            state = replace(state, tuning=tuning)
        return state, LangevinInfo(size, diverging=not sound)

    def measure_heat(self, state: LangevinState, density: Batches) -> Floats:
        """The step size times the sharpest curvature of U/N, and times each coordinate's noise."""
        (size, scaling), count = self._pace(state), density.model.observations
        if isinstance(self.kernel, PSGLD):
            roots = self.kernel.root_mean_square(state.kernel).rsqrt()
            scaling = LinearMap(scaling.factor * roots.numpy())
        curvature = sharpest(density.model, state.position, scaling) / count
        noise = density.noise(state.position, state.anchor.position, scaling) / count**2
        return np.hstack([size * curvature, size * noise])

    def widening(self, heat: Floats) -> float | None:
        """From the mean of `measure_heat`, the draws' deviation over the posterior's at most.

        None if the steps are unstable.
        """
        curvature, *noise = heat
        ratio = inflation(self.kernel, 1.0, Direction(curvature, max(noise))) if curvature else 1
        return math.sqrt(ratio) if math.isfinite(ratio) else None

    def _pace(self, state: LangevinState) -> tuple[float, LinearMap]:
        size = self._schedule(self._timeline.schedule_step(state.steps))
        if tuning := state.tuning:
            return size * tuning.step_size, tuning.scaling
        return size, LinearMap(np.ones_like(state.position))

    def _stay(self, state: LangevinState, cause: str) -> LangevinState:
        kernel, tuning, failures = state.kernel, state.tuning, state.failures + 1
        if failures == MAX_FAILURES_IN_A_ROW:
            fix = "Narrow the priors, or use nuts" if tuning else "Lower sampler.step_size"
            raise StuckError(
                f"could take none of the {failures} steps up to step {state.steps}. In the last, "
                f"{cause}. {fix}."
            )
        if "momentum" in kernel._fields:
            kernel = kernel._replace(momentum=torch.zeros_like(kernel.momentum))
        if tuning and state.steps <= self._burn_in:
            tuning = replace(tuning, step_size=tuning.step_size / 2)  # Until the next tuning.
        return replace(state, kernel=kernel, tuning=tuning, failures=failures)


def _origin(position: Floats) -> torch.Tensor:
    return torch.from_numpy(np.zeros_like(position))
