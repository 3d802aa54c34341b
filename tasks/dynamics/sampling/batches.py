"""The gradient of a dynamics job's posterior, estimated from a batch of its series."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnode.models.dynamics.model import DynamicsModel
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.tasks.dynamics.sampling.curvature import LinearMap


class Anchor(NamedTuple):
    """A recent position, with the exact log density and gradient there."""

    position: Floats
    log_density: float
    gradient: Floats


class Batches:
    """Control variates take the batch's error at an anchor, a recent position, off its estimate.

    Series can disagree by far more than the posterior is wide, and only the change of their
    gradients since the anchor is then left as noise. With no `data.batch_size` there is none.
    """

    def __init__(self, model: DynamicsModel) -> None:
        self.model, self._series = model, len(model.measurements.series)
        self._size = model.spec.data.batch_size or self._series
        self.per_epoch = self._series / self._size
        """The mean number of steps between two anchors, each of which costs a pass over all."""

    def anchor_at(self, position: Floats) -> Anchor:
        return Anchor(position, *self.model(position))

    def estimate(
        self, position: Floats, anchor: Anchor, least: float, generator: Generator
    ) -> tuple[float, Floats, Anchor]:
        """The log density and its gradient, without bias, and the anchor for the next step.

        Now and then they are exact, and the position becomes the anchor if its log density is over
        `least`. That happens at random, so that no thinning is in phase with it.
        """
        if generator.random() * self.per_epoch < 1:
            exact = self.anchor_at(position)
            return exact.log_density, exact.gradient, exact if exact.log_density > least else anchor
        batch = generator.choice(self._series, self._size, replace=False)
        rise, change = self._difference(position, anchor.position, batch)
        return anchor.log_density + rise, anchor.gradient + change, anchor

    def noise(self, position: Floats, anchor: Floats, scaling: LinearMap) -> Floats:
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

    def _difference(self, here: Floats, there: Floats, batch: Integers) -> tuple[float, Floats]:
        """The change in a batch's log density and gradient. The first is −∞ if a solve fails."""
        before, from_there = self.model.value_and_grad(there, batch)
        after, from_here = self.model.value_and_grad(here, batch)
        if not math.isfinite(after - before):
            return -math.inf, np.zeros_like(here)
        return after - before, from_here - from_there
