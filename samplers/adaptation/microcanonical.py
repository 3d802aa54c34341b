"""Tunes MCLMC from what its chains have done in each of many short windows of steps.

Two things limit the step size. One is the error in energy, after Robnik, Cohn-Gordon and Seljak
(2026), Practical and Scalable Hamiltonian Monte Carlo Without the Metropolis Test. That bounds the
bias only on average over all directions: with one stiff direction among 300, an error of 2e-4
leaves it 40% of its variance. So the other is the greatest curvature.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bnode.samplers.mcmc.mclmc import MCLMC, OUTER_KICK, MclmcState, TensorDensity

# The energy error grows as this power of the step size.
ERROR_ORDER = 6
# The most that a step moves along the stiffest direction, in its standard deviations. This makes
# its variance 5% too small. At 2.55 the steps become unstable.
MOST_STRIDE = 1.6
# Early on, a chain only has to get somewhere (Sommer et al., 2025). Its target for the error falls
# from this between these shares of the warm-up. From the second, only the step size still changes.
FIRST_ERROR, COOLING = 0.03, (0.3, 0.6)
# In the log of the step size: the most that a window changes it, during the warm-up and after it,
# and the gain once the chain has cooled.
MOST_CHANGE, MOST_LATE_CHANGE, GAIN = 0.7, 0.2, 0.03
# The weight of the newest window in the running means, and in the stiffness before cooling.
RATE, EARLY_RATE = 0.03, 0.3
# The stiffest direction is refined once for so many of a window's steps, but no more often.
STEPS_FOR_A_PROBE, MOST_PROBES = 32, 6
# The memory, over the distance that a chain has lately covered. A network's has far more to cover.
MEMORY = 5
FIRST_STEP = 1e-3


class Tuning(NamedTuple):
    """The settings of `MCLMC`, and the running estimates that they come from."""

    step_size: Tensor
    memory: Tensor
    scales: Tensor
    mean: Tensor
    variance: Tensor
    """Like `mean`, of the position and of the gradient, shaped [chain, 2, parameter]."""
    direction: Tensor
    """The stiffest, in units of the scales."""
    stiffness: Tensor
    """The root of the curvature in that direction."""

    @property
    def sampler(self) -> MCLMC:
        return MCLMC(self.step_size, self.memory, self.scales)


class Window(NamedTuple):
    """What happened since the last tuning."""

    steps: int
    error: Tensor
    """The mean of their energy errors."""
    diverged: Tensor
    """How many of them diverged."""
    progress: float
    """The share of the warm-up that is done, which passes 1 after it."""


@dataclass(frozen=True)
class MclmcTuner:
    """Each chain is tuned by itself. Tensors are shaped [chain] or [chain, parameter]."""

    energy_error: float
    """The most that the mean of `MclmcInfo.energy_error` should be."""
    groups: Sequence[int]
    """The sizes of the runs of parameters that share a scale, such as a network's tensors."""

    def init(self, state: MclmcState) -> Tuning:
        position, mean = state.position, torch.stack([state.position, state.gradient], dim=1)
        root = position.new_full(position.shape[:1], math.sqrt(position.shape[1]))
        sampler = FIRST_STEP * root, root, torch.ones_like(position)
        return Tuning(*sampler, mean, torch.zeros_like(mean), state.velocity.clone(), 0 * root)

    def sampler(self, tuning: Tuning, progress: float) -> MCLMC:
        """For a window that starts at that `progress`. Until it has cooled, errors are large."""
        is_cool = progress >= COOLING[1]
        return (
            replace(tuning.sampler, energy_error=self.energy_error) if is_cool else tuning.sampler
        )

    def after(
        self, window: Window, tuning: Tuning, state: MclmcState, density: TensorDensity
    ) -> tuple[Tuning, Tensor]:
        """The next tuning, and the stride of the window's last step along the stiffest direction.

        The step size goes on adapting for good, since curvature varies from place to place.
        """
        cooled = min(1, max(0, window.progress - COOLING[0]) / (COOLING[1] - COOLING[0]))
        target = self.energy_error * max(1, FIRST_ERROR / self.energy_error) ** (1 - cooled)
        ratio = torch.where(window.diverged > 0, torch.inf, window.error / target)
        # A logarithm finds the right size quickly, but only a difference gets the mean error right.
        change = -ratio.log() / ERROR_ORDER if cooled < 1 else GAIN * (1 - ratio)
        most = MOST_CHANGE if window.progress <= 1 else MOST_LATE_CHANGE
        size = tuning.step_size * change.clamp(-most, most).exp().to(tuning.step_size.dtype)

        root = math.sqrt(state.position.shape[1])
        probes = min(MOST_PROBES, math.ceil(window.steps / STEPS_FOR_A_PROBE))
        direction, found = _stiffest(tuning, state, density, probes)
        stride = tuning.step_size * found / root
        stiffness = tuning.stiffness.lerp(found, EARLY_RATE if cooled < 1 else RATE)
        size = size.minimum(MOST_STRIDE * root / stiffness)
        tuning = tuning._replace(step_size=size, direction=direction, stiffness=stiffness)
        return self._rescaled(tuning, state) if cooled < 1 else tuning, stride

    def _rescaled(self, tuning: Tuning, state: MclmcState) -> Tuning:
        """The scales even out the curvature: the gradient's spread over the position's.

        The gradient's size alone would mislead while a chain is still on its way down.
        """
        surprise = torch.stack([state.position, state.gradient], dim=1) - tuning.mean
        variance = (1 - RATE) * (tuning.variance + RATE * surprise**2)
        pooled = [it.mean(2, keepdim=True).expand_as(it) for it in variance.split(self.groups, 2)]
        positions, gradients = torch.cat(pooled, dim=2).unbind(dim=1)
        curvature = (gradients / positions).sqrt()
        # The mean curvature stays as it is, so that the step size need not start anew.
        scales = (curvature.mean(dim=1, keepdim=True) / curvature).sqrt()
        scales = torch.where(scales.isfinite().all(dim=1, keepdim=True), scales, tuning.scales)
        covered = (variance[:, 0] / scales**2).sum(dim=1).sqrt()
        memory, mean = (MEMORY * covered).maximum(tuning.step_size), tuning.mean + RATE * surprise
        return tuning._replace(memory=memory, scales=scales, mean=mean, variance=variance)


def width_at(stride: float) -> float:
    """The draws' deviation over a normal posterior's, along a direction with that stride.

    The steps keep to an ellipse in position and velocity, and this is the ratio of its axes.
    """
    outer, squared = OUTER_KICK, stride**2
    if stride >= math.sqrt(2 / (0.5 - outer)):
        return 0.0
    return math.sqrt(
        (1 - (0.5 - outer) * squared / 2)
        / ((1 - outer * squared / 2) * (1 - outer * (0.5 - outer) * squared))
    )


def _stiffest(
    tuning: Tuning, state: MclmcState, density: TensorDensity, probes: int
) -> tuple[Tensor, Tensor]:
    """Power iteration on the change in the gradient over about one step, which spans any kinks."""
    direction, found = tuning.direction, tuning.stiffness
    length = tuning.step_size[:, None] / math.sqrt(state.position.shape[1])
    for _ in range(probes):
        _, gradient = density(state.position + length * tuning.scales * direction)
        product = tuning.scales * (state.gradient - gradient) / length
        curvature = product.norm(dim=1)
        sound = curvature.isfinite() & (curvature > 0)
        direction = torch.where(sound[:, None], functional.normalize(product), direction)
        found = torch.where(sound, curvature.sqrt(), found)
    return direction, found
