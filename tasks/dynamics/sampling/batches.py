"""The gradient of a dynamics job's posterior, estimated from a batch of its series."""

import math

import numpy as np
from numpy.random import Generator

from bnode.models.dynamics.density import log_density
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.tasks.dynamics.sampling.chain import Arrays
from bnode.tasks.dynamics.sampling.curvature import Scaling
from bnode.tasks.dynamics.target import DynamicsModel


class Batches:
    """Control variates take the batch's error at an anchor, a recent position, off its estimate.

    Series can disagree by far more than the posterior is wide, and only the change of their
    gradients since the anchor is then left as noise. With no `data.batch_size` there is none.
    """

    def __init__(self, target: DynamicsModel) -> None:
        self._target, self._series = target, len(target.measurements.courses)
        self._size = target.spec.data.batch_size or self._series
        self.per_epoch = self._series / self._size
        """The mean number of steps between two anchors, each of which costs a pass over all."""

    def anchor_at(self, position: Floats) -> tuple[float, Floats]:
        """Gives the exact log density there, and its gradient."""
        self.anchor, (self._density, self._gradient) = position, self._target(position)
        return self._density, self._gradient

    def estimate(
        self, position: Floats, least: float, generator: Generator
    ) -> tuple[float, Floats]:
        """The log density and its gradient, without bias.

        Now and then they are exact, and the position becomes the anchor if its log density is over
        `least`. That happens at random, so that no thinning is in phase with it.
        """
        if generator.random() * self.per_epoch < 1:
            density, gradient = self._target(position)
            if density > least:
                self.anchor, self._density, self._gradient = position, density, gradient
            return density, gradient
        batch = generator.choice(self._series, self._size, replace=False)
        rise, change = self._difference(position, self.anchor, batch)
        return self._density + rise, self._gradient + change

    def noise(self, position: Floats, anchor: Floats, scaling: Scaling) -> Floats:
        """The variance of each scaled coordinate of the gradient's estimate, given that anchor."""
        total, squares, count = np.zeros_like(position), np.zeros_like(position), 0
        if self.per_epoch == 1:
            return squares
        order = np.random.default_rng(0).permutation(self._series)
        for first in range(0, self._series, self._size):
            batch = order.take(range(first, first + self._size), mode="wrap")
            rise, change = self._difference(position, anchor, batch)
            if math.isfinite(rise):
                change = scaling.of_gradient(change)
                total, squares, count = total + change, squares + change**2, count + 1
        return (squares / count - (total / count) ** 2).clip(min=0) if count else squares

    def snapshot(self) -> Arrays:
        return {
            "anchor": self.anchor,
            "anchor_density": np.array(self._density),
            "anchor_gradient": self._gradient,
        }

    def restore(self, snapshot: Arrays) -> None:
        self.anchor, self._gradient = snapshot["anchor"], snapshot["anchor_gradient"]
        self._density = float(snapshot["anchor_density"])

    def _difference(self, here: Floats, there: Floats, batch: Integers) -> tuple[float, Floats]:
        """Of the batch's log density and of its gradient. The first is −∞ if a solve fails."""
        problem, gradients = self._target.problem._replace(batch=batch), np.empty((2, len(here)))
        rise = -log_density(problem, there, gradients[1]) + log_density(problem, here, gradients[0])
        if not math.isfinite(rise):
            return -math.inf, np.zeros_like(here)
        return rise, gradients[0] - gradients[1]
