"""Kernels that take a network from its first weights to where the posterior is."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from bnode.samplers import CosineSchedule, Target
from bnode.samplers.kernel import Kernel, standard_normal
from bnode.samplers.optimisers import Adam, AdamState

PEAK_STEP_SIZE, RISE_STEPS = 0.03, 20
# The gradient grows as an inferred noise shrinks, so the memory of its size is shorter than Adam's.
MEAN_RATE, SQUARE_RATE = 0.1, 0.01
# The weight of the newest batch in the running mean of the squared residuals.
NOISE_RATE = 0.05
# In units of the target's deviation, a smaller noise would be lost in float32's rounding.
LEAST_LOG_NOISE = -12.0


@dataclass(frozen=True)
class Descent:
    """Adam, with the noise that makes it SGHMC under Adam's preconditioner.

    Without noise it would head for the mode, which for a network overfits and lies far from the
    posterior's bulk. Its steps are too long to sample with: they are hot at first, and cool as
    `descent_step_size` falls.
    """

    target: Target
    prior_curvature: Tensor
    """The curvature of the prior's share in U/N, shaped [parameter]."""

    def init(self, position: Tensor) -> AdamState:
        return Adam().init(position)

    def step(
        self, state: AdamState, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> AdamState:
        steps = state.steps + 1
        mean_square = state.mean_square.lerp(gradient.square(), SQUARE_RATE)
        unbiased = mean_square / (1 - (1 - SQUARE_RATE) ** steps).to(gradient.dtype)
        # At equilibrium no weight's gradient is typically smaller than the prior alone makes it.
        least = self.prior_curvature / self.target.num_examples
        sizes = step_size / (unbiased + least).sqrt()
        noise = standard_normal(gradient, generator) * self.target.noise_scale(1 / sizes)
        mean = state.mean.lerp(gradient + noise, MEAN_RATE)
        position = state.position.addcmul(sizes, mean, value=-1)
        return AdamState(position, mean, mean_square, steps)


def descent_step_size(step: int, steps: int) -> float:
    """It rises over the first steps, and then falls as a cosine."""
    return CosineSchedule(PEAK_STEP_SIZE, steps)(step) * min(1.0, step / RISE_STEPS)


@dataclass(frozen=True)
class NoiseFitting:
    """An optimiser whose position ends with the log of each of `targets` noise deviations σ.

    The optimiser itself would move log σ by about its step size, and take thousands of steps to
    arrive. The loss's gradient in log σ is 1 − r²/σ², with r² the batch's mean squared residual,
    so σ² can instead be made a running mean of r².
    """

    optimiser: Kernel[Any]
    targets: int

    def init(self, position: Tensor) -> Any:
        return self.optimiser.init(position)

    def step(
        self, state: Any, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> Any:
        moved, last = self.optimiser.step(state, gradient, step_size, generator), -self.targets
        log_noise = state.position[last:] + torch.log1p(-NOISE_RATE * gradient[last:]) / 2
        moved.position[last:] = log_noise.clamp(min=LEAST_LOG_NOISE)
        return moved
