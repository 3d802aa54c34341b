"""Tunes a Langevin chain during burn-in: the scaling of its coordinates, and its step size.

The parameters of an ODE are known to very different precisions. One step size that is accurate for
the narrowest would never cross the widest, so the chain moves where the curvature is even.
"""

import math

import numpy as np

from bnode.samplers.adaptation.heating import Direction, Langevin, tuned_step_size
from bnode.solvers.dynamics.program import Floats
from bnode.tasks.dynamics.sampling.batches import Batches
from bnode.tasks.dynamics.sampling.chain import Arrays
from bnode.tasks.dynamics.sampling.curvature import REACH, Scaling, hessian, sharpest
from bnode.tasks.dynamics.target import DynamicsModel

# Tunings come closer together at first, while the chain spreads out. The last ends burn-in.
TUNINGS = 16
# The scaling is frozen after this share of burn-in, and the step size at its end.
SCALING_SHARE = 0.6
# The weight of the newest measurement in the running means.
RECENCY = 0.25
# With momentum, mixing is limited by the friction. So it costs little to allow for a curvature this
# many times that measured, as there is wherever an inferred noise is small.
MOMENTUM_MARGIN = 2


class Tuner:
    def __init__(self, target: DynamicsModel, batches: Batches, kernel: Langevin) -> None:
        self._target, self._batches, self._kernel = target, batches, kernel
        self._burn_in = target.spec.run.burn_in
        self.steps = {round(self._burn_in * (n / TUNINGS) ** 2) for n in range(1, TUNINGS + 1)}
        """The steps after which it is to be given the chain's position."""

    def begin(self, position: Floats) -> None:
        self._set_hessian(hessian(self._target, position))
        self._means = self._measure(position)
        self.step_size = self._step_size(*self._means)

    def tune(self, step: int, position: Floats) -> None:
        if step <= SCALING_SHARE * self._burn_in:
            newest = hessian(self._target, position)
            self._set_hessian(self._hessian + RECENCY * (newest - self._hessian))
        measured = self._measure(position)
        self._means = self._means + RECENCY * (measured - self._means)
        # Too large a step does more harm than too small a one, so a rise counts in full.
        self.step_size = self._step_size(*np.maximum(self._means, measured))

    def snapshot(self) -> Arrays:
        return {"hessian": self._hessian, "tuning": np.array([self.step_size, *self._means])}

    def restore(self, snapshot: Arrays) -> None:
        self._set_hessian(snapshot["hessian"])
        self.step_size, self._means = float(snapshot["tuning"][0]), snapshot["tuning"][1:]

    def _set_hessian(self, of_energy: Floats) -> None:
        """Kernels follow U/N, so it is the curvature of that which becomes 1."""
        self._hessian = of_energy
        self.scaling = Scaling.whitening(of_energy / self._target.observations)

    def _measure(self, position: Floats) -> Floats:
        """Of U/N: the sharpest curvature, and the most noise for an anchor at unit distance."""
        count, curvature = self._target.observations, sharpest(self._target, position, self.scaling)
        reach = REACH / math.sqrt(curvature)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(position))
        anchor = position + self.scaling.of_move(reach * signs)
        noise = self._batches.noise(position, anchor, self.scaling).max() / reach**2
        return np.array([curvature / count, noise / count**2])

    def _step_size(self, curvature: float, unit_noise: float) -> float:
        """The squared distance to the anchor has two bounds, and the kinder one will do.

        It is at most that between two draws, and at most what the chain diffuses in an epoch.
        """
        kernel, friction = self._kernel, getattr(self._kernel, "friction", 1.0)
        allowed = curvature * (MOMENTUM_MARGIN if friction < 1 else 1)
        spread = 2 * kernel.target.temperature / kernel.target.num_examples
        size = tuned_step_size(kernel, Direction(allowed, unit_noise * spread / curvature))
        diffused = spread * size / friction * self._batches.per_epoch
        return max(size, tuned_step_size(kernel, Direction(allowed, unit_noise * diffused), size))
