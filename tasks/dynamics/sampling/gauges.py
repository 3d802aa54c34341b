"""What a Langevin chain measures at its draws, for the report to tell if it ran too hot."""

import math
from typing import Any

import numpy as np

from bnode.samplers import PSGLD
from bnode.samplers.adaptation.heating import Direction, Langevin, inflation
from bnode.samplers.kernel import MomentumKernel
from bnode.tasks.dynamics.sampling.batches import Batches
from bnode.tasks.dynamics.sampling.chain import Arrays
from bnode.tasks.dynamics.sampling.curvature import Scaling, sharpest
from bnode.tasks.dynamics.target import DynamicsModel


class Gauges:
    def __init__(self, target: DynamicsModel, batches: Batches, kernel: Langevin) -> None:
        self._target, self._batches, self._kernel = target, batches, kernel
        self._has_momentum = isinstance(kernel, MomentumKernel)
        self.kinetic_temperatures = list[float]()
        """One for each draw, if the kernel has momentum."""
        # Over the probes: their number, the step size times the sharpest curvature of U/N, and the
        # step size times each coordinate's gradient noise.
        self._sums = np.zeros(2 + target.layout.size)

    def read(self, draw: int, state: Any, step_size: float, scaling: Scaling) -> None:
        """`state` is the kernel's, at the draw of that number."""
        kernel: Any = self._kernel
        if self._has_momentum:
            self.kinetic_temperatures.append(float(kernel.kinetic_temperature(state)))
        if math.isqrt(draw) ** 2 != draw:  # A probe costs dozens of passes over the data.
            return
        if isinstance(kernel, PSGLD):
            scaling = Scaling(scaling.factor * kernel.root_mean_square(state).rsqrt().numpy())
        position, count = state.position.numpy(), self._target.observations
        curvature = sharpest(self._target, position, scaling) / count
        noise = self._batches.noise(position, self._batches.anchor, scaling) / count**2
        self._sums = self._sums + np.hstack([1, step_size * curvature, step_size * noise])

    def widening(self) -> float | None:
        """The draws' deviation over the posterior's, where that is largest. None if unstable."""
        curvature, *noise = self._sums[1:] / (self._sums[0] or 1)
        # The step size enters only through those two products.
        ratio = inflation(self._kernel, 1.0, Direction(curvature, max(noise))) if curvature else 1
        return math.sqrt(ratio) if math.isfinite(ratio) else None

    def snapshot(self) -> Arrays:
        return {"kinetic_temperatures": np.array(self.kinetic_temperatures), "probes": self._sums}

    def restore(self, snapshot: Arrays) -> None:
        self.kinetic_temperatures = snapshot["kinetic_temperatures"].tolist()
        self._sums = snapshot["probes"]
