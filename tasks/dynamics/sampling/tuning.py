"""Tunes a Langevin chain during burn-in: the scaling of its coordinates, and its step size.

The parameters of an ODE are known to very different precisions. One step size that is accurate for
the narrowest would never cross the widest, so the chain moves where the curvature is even.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnode.samplers.adaptation.heating import Direction, Langevin, tuned_step_size
from bnode.solvers.dynamics.program import Floats
from bnode.tasks.dynamics.sampling.batches import Batches
from bnode.tasks.dynamics.sampling.curvature import REACH, LinearMap, hessian, sharpest

# Tunings come closer together at first, while the chain spreads out. The last ends burn-in.
TUNINGS = 16
# The scaling is frozen after this share of burn-in, and the step size at its end.
SCALING_SHARE = 0.6
# The weight of the newest measurement in the running means.
RECENCY = 0.25
# With momentum, mixing is limited by the friction. So it costs little to allow for a curvature this
# many times that measured, as there is wherever an inferred noise is small.
MOMENTUM_MARGIN = 2


@dataclass(frozen=True)
class Tuning:
    hessian: Floats
    """A running mean of the Hessian of U, or of its diagonal."""
    observations: int
    means: Floats
    """Running means of the sharpest curvature, and of the most noise, in the scaled coordinates."""
    step_size: float

    @cached_property
    def scaling(self) -> LinearMap:
        return _scaling(self.hessian, self.observations)


class LangevinTuner:
    def __init__(self, kernel: Langevin, burn_in: int) -> None:
        self._kernel, self._burn_in = kernel, burn_in
        self.steps = {round(burn_in * (n / TUNINGS) ** 2) for n in range(1, TUNINGS + 1)}
        """The steps after which `tune` is to be called."""

    def init(self, batches: Batches, position: Floats) -> Tuning:
        first = hessian(batches.model, position)
        means = _measure(batches, position, first)
        return Tuning(first, batches.model.observations, means, self._step_size(batches, *means))

    def tune(self, tuning: Tuning, batches: Batches, position: Floats, step: int) -> Tuning:
        mean = tuning.hessian
        if step <= SCALING_SHARE * self._burn_in:
            mean = mean + RECENCY * (hessian(batches.model, position) - mean)
        measured = _measure(batches, position, mean)
        means = tuning.means + RECENCY * (measured - tuning.means)
        # Too large a step does more harm than too small a one, so a rise counts in full.
        size = self._step_size(batches, *np.maximum(means, measured))
        return Tuning(mean, tuning.observations, means, size)

    def _step_size(self, batches: Batches, curvature: float, unit_noise: float) -> float:
        """The squared distance to the anchor has two bounds, and the kinder one will do.

        It is at most that between two draws, and at most what the chain diffuses in an epoch.
        """
        kernel, friction = self._kernel, getattr(self._kernel, "friction", 1.0)
        allowed = curvature * (MOMENTUM_MARGIN if friction < 1 else 1)
        spread = 2 * kernel.target.temperature / kernel.target.num_examples
        size = tuned_step_size(kernel, Direction(allowed, unit_noise * spread / curvature))
        diffused = spread * size / friction * batches.per_epoch
        return max(size, tuned_step_size(kernel, Direction(allowed, unit_noise * diffused), size))


def _scaling(of_energy: Floats, observations: int) -> LinearMap:
    """Kernels follow U/N, so it is the curvature of that which becomes 1."""
    return LinearMap.whitening(of_energy / observations)


def _measure(batches: Batches, position: Floats, of_energy: Floats) -> Floats:
    """The sharpest curvature of U/N, and its most noise for an anchor at unit distance."""
    scaling = _scaling(of_energy, count := batches.model.observations)
    curvature = sharpest(batches.model, position, scaling)
    reach = REACH / math.sqrt(curvature)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(position))
    anchor = position + scaling.of_move(reach * signs)
    noise = batches.noise(position, anchor, scaling).max() / reach**2
    return np.array([curvature / count, noise / count**2])
