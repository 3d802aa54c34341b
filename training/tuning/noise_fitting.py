"""Keeps a regression's inferred noise at the size of its residuals while it is optimised."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from bnode.samplers.kernel import Kernel

# The weight of the newest batch in the running mean of the squared residuals.
RATE = 0.05
# In units of the target's deviation, a smaller noise would be lost in float32's rounding.
LEAST_LOG_NOISE = -12.0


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
        log_noise = state.position[last:] + torch.log1p(-RATE * gradient[last:]) / 2
        moved.position[last:] = log_noise.clamp(min=LEAST_LOG_NOISE)
        return moved
