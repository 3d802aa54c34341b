"""Tunes MCLMC from what its chains have done in each of many short windows of steps.

The step size is set by the error in energy, after Robnik, Cohn-Gordon and Seljak (2024),
Controlling the Asymptotic Bias of the Unadjusted (Microcanonical) Hamiltonian and Langevin Monte
Carlo. A larger error is allowed at first, as in Sommer et al. (2025), Microcanonical Langevin
Ensembles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.samplers.mcmc.mclmc import MCLMC, MclmcState

# The energy error grows as this power of the step size.
ERROR_ORDER = 6
# Early on, a chain only has to get somewhere. Its target falls from this between these shares of
# the warm-up, and the scales and the memory are left as they are from the second.
FIRST_ERROR, COOLING = 0.03, (0.3, 0.6)
# In the log of the step size: the most that a window changes it, during the warm-up and after it,
# and the gain once the chain has cooled.
MOST_CHANGE, MOST_LATE_CHANGE, GAIN = 0.7, 0.2, 0.03
# The weight of the newest window in the running moments.
RATE = 0.03
FIRST_STEP = 1e-3


class Tuning(NamedTuple):
    """The settings of `MCLMC`, and the running moments that they come from."""

    step_size: Tensor
    memory: Tensor
    scales: Tensor
    mean: Tensor
    variance: Tensor
    squared_gradient: Tensor

    @property
    def sampler(self) -> MCLMC:
        return MCLMC(self.step_size, self.memory, self.scales)


@dataclass(frozen=True)
class EnergyTuner:
    """Each chain is tuned by itself. Tensors are shaped [chain] or [chain, parameter]."""

    energy_error: float
    """The target for the mean of `MclmcInfo.energy_error`."""
    groups: Sequence[int]
    """The sizes of the runs of parameters that share a scale, such as a network's tensors."""
    first_error: float = FIRST_ERROR
    power: float = 0.5
    stretch: float = 1.0

    def init(self, position: Tensor) -> Tuning:
        root = position.new_full(position.shape[:1], math.sqrt(position.shape[1]))
        zeros = torch.zeros_like(position)
        return Tuning(FIRST_STEP * root, root, zeros + 1, position.clone(), zeros, zeros)

    def after_window(
        self, tuning: Tuning, state: MclmcState, error: Tensor, undone: Tensor, progress: float
    ) -> Tuning:
        """The step size follows the error for good, since curvature varies from place to place.

        Args:
            tuning: The one that the window ran with.
            state: At the window's end.
            error: The window's mean energy error.
            undone: How many of its steps diverged.
            progress: The share of the warm-up that is done, which passes 1 after it.
        """
        cooled = min(1, max(0, progress - COOLING[0]) / (COOLING[1] - COOLING[0]))
        target = self.energy_error * max(1, self.first_error / self.energy_error) ** (1 - cooled)
        ratio = torch.where(undone > 0, torch.inf, error / target)
        # A logarithm finds the right size quickly, but only a difference gets the mean error right.
        change = -ratio.log() / ERROR_ORDER if cooled < 1 else GAIN * (1 - ratio)
        most = MOST_CHANGE if progress <= 1 else MOST_LATE_CHANGE
        factor = change.clamp(-most, most).exp().to(tuning.step_size.dtype)
        tuning = tuning._replace(step_size=factor * tuning.step_size)
        return self._measured(tuning, state) if cooled < 1 else tuning

    def _measured(self, tuning: Tuning, state: MclmcState) -> Tuning:
        """A parameter's mean squared gradient is its mean curvature, which the scales even out."""
        surprise = state.position - tuning.mean
        variance = (1 - RATE) * (tuning.variance + RATE * surprise**2)
        squares = tuning.squared_gradient.lerp(state.gradient**2, RATE)
        pooled = [it.mean(1, keepdim=True).expand_as(it) for it in squares.split(self.groups, 1)]
        stiffness = torch.cat(pooled, dim=1).clamp(min=1e-30)
        scales = stiffness**-self.power
        # So that a step turns the velocity as much as before.
        scales = scales * (stiffness.sum(1, True) / (stiffness * scales**2).sum(1, True)).sqrt()
        memory = (self.stretch * (variance / scales**2).sum(dim=1).sqrt()).maximum(tuning.step_size)
        mean = tuning.mean + RATE * surprise
        return Tuning(tuning.step_size, memory, scales, mean, variance, squares)
