"""A chain of one of the stochastic-gradient samplers. Its batches are of whole series."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from bnode import samplers
from bnode.samplers.kernel import Kernel
from bnode.solvers.series.program import Floats
from bnode.spec.sampling import Psgld
from bnode.spec.series.job import StochasticSampler
from bnode.spec.timeline import Phase, Timeline
from bnode.training.dynamics import KERNELS, schedule_of
from bnode.training.failures import JobError
from bnode.training.series.chain import Arrays, Chain, Metrics
from bnode.training.series.target import Target

MAX_FAILURES_IN_A_ROW = 50
# A log density that falls by this much for each observation, in one step, has exploded.
EXPLOSION = 1e3
POWER_ITERATIONS, PROBE = 30, 1e-4
# The share of the inverse curvature that is taken as a step size. The chain is stable up to 2, and
# the curvature grows as it spreads out from the mode.
STEP_SHARE = 0.1


class LangevinChain(Chain):
    """There is no accept step. A move to where the solve fails is undone, and its momentum lost."""

    def __init__(self, target: Target, number: int, sampler: StochasticSampler) -> None:
        super().__init__(target, number)
        self._kernels: dict[Phase, Kernel[Any]] = {
            phase: KERNELS[sampler.type](sampler, samplers.Target(target.observations, temperature))
            for phase, temperature in ((Phase.NOISY, sampler.temperature), (Phase.QUIET, 0))
            if phase is Phase.NOISY or sampler.explores_quietly
        }
        self._timeline = Timeline(sampler, target.spec.run.steps)
        self._schedule, self._noise = schedule_of(self._timeline), torch.Generator()

    @property
    def position(self) -> Floats:
        position: Floats = self._now.position.numpy()
        return position

    def begin(self, position: Floats) -> None:
        self._now = self._kernels[Phase.NOISY].init(torch.from_numpy(position))
        (self._density, self._gradient), self._failures = self.target(position), 0

    def _move(self, step: int, generator: Generator) -> tuple[float, Floats, Metrics]:
        target, timeline = self.target, self._timeline
        size, kernel = (
            self._schedule(timeline.schedule_step(step)),
            self._kernels[timeline.phase(step)[0]],
        )
        self._noise.manual_seed(int(generator.integers(2**63)))
        loss_gradient = torch.from_numpy(self._gradient / -target.observations)
        proposal = kernel.step(self._now, loss_gradient, size, self._noise)
        if batch_size := target.spec.data.batch_size:
            batch = generator.choice(len(target.measurements.courses), batch_size, replace=False)
            target.problem = target.problem._replace(batch=batch)
        density, gradient = target(proposal.position.numpy())
        if sound := density > self._density - EXPLOSION * target.observations:
            self._now, self._density, self._gradient, self._failures = (
                proposal,
                density,
                gradient,
                0,
            )
        else:
            self._stay(step, "the loss exploded" if math.isfinite(density) else target.failure())
        return self._density, self._gradient, {"step_size": size, "diverging": not sound}

    def _stay(self, step: int, cause: str) -> None:
        self._failures += 1
        if self._failures == MAX_FAILURES_IN_A_ROW:
            raise JobError(
                f"Chain {self.number} could take none of the {self._failures} steps up to step "
                f"{step}. In the last, {cause}. Lower sampler.step_size. Any draws so far are kept."
            )
        if hasattr(self._now, "momentum"):
            self._now = self._now._replace(momentum=torch.zeros_like(self._now.momentum))

    def _state(self) -> Arrays:
        numbers = np.array([self._density, self._failures])
        parts = {name: part.numpy() for name, part in self._now._asdict().items()}
        return parts | {"gradient": self._gradient, "numbers": numbers}

    def _set_state(self, state: Arrays) -> None:
        blank = self._kernels[Phase.NOISY].init(torch.from_numpy(state["position"]))
        self._now = type(blank)(*(torch.from_numpy(state[name]) for name in blank._fields))
        self._gradient, self._density = state["gradient"], float(state["numbers"][0])
        self._failures = int(state["numbers"][1])


def find_step_size(sampler: StochasticSampler, target: Target, modes: Sequence[Floats]) -> float:
    """From the sharpest curvature of U/N at the chains' first positions."""
    if isinstance(sampler, Psgld):  # It divides by the gradient's size, and so needs none.
        return sampler.usual_step_size
    sharpest = max(_curvature(target, position) for position in modes) / target.observations
    return float(f"{STEP_SHARE / sharpest:.2g}")


def _curvature(target: Target, position: Floats) -> float:
    """By power iteration, on differences of gradients. A standard normal prior alone has 1."""
    direction, centre = np.random.default_rng(0).normal(size=len(position)), target(position)[1]
    curvature = 1.0
    for _ in range(POWER_ITERATIONS):
        density, gradient = target(position + PROBE * direction / np.linalg.norm(direction))
        if not (math.isfinite(density) and (direction := (centre - gradient) / PROBE).any()):
            break
        curvature = float(np.linalg.norm(direction))
    return max(curvature, 1.0)
