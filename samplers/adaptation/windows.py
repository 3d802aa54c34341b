"""Tunes the step size and the mass during warm-up, on the plan that Stan's manual describes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from bnode.samplers.mcmc.doubling import dense_size
from bnode.samplers.mcmc.nuts import NUTS, NutsState, Transition
from bnode.samplers.sampler import Density, Floats

# Dual averaging's γ, t₀ and κ, from Hoffman and Gelman (2014), section 3.2.1.
SHRINKAGE, DELAY, FORGETTING = 0.05, 10, 0.75
# The steps before the first window and after the last, and the length of the first.
OPENING, CLOSING, FIRST_WINDOW = 75, 50, 25
MIN_WINDOWED_STEPS = 20
# The weight, in draws, with which a window's correlations are pulled to 0.
PRIOR_DRAWS = 5


class Averaging(NamedTuple):
    """Dual averaging of the step size's logarithm."""

    centre: float
    seen: float = 0
    shortfall: float = 0
    """The mean of the target less the acceptance."""
    average: float = 0

    @classmethod
    def about(cls, step_size: float) -> "Averaging":
        return cls(centre=math.log(10 * step_size), average=math.log(step_size))

    @property
    def trial(self) -> float:
        """The logarithm to try next."""
        return self.centre - math.sqrt(self.seen) / SHRINKAGE * self.shortfall

    def after(self, shortfall: float) -> "Averaging":
        seen = self.seen + 1
        mean = self.shortfall + (shortfall - self.shortfall) / (seen + DELAY)
        moved = self._replace(seen=seen, shortfall=mean)
        return moved._replace(
            average=self.average + (moved.trial - self.average) / seen**FORGETTING
        )


class Moments(NamedTuple):
    """Welford's running sums over a window's positions."""

    seen: float
    mean: Floats
    squares: Floats
    """Laid out like the factor of the mass: a matrix, a diagonal, or the one and then the other."""

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(0, np.zeros(shape[1]), np.zeros(shape))

    def after(self, position: Floats) -> "Moments":
        seen, surprise = self.seen + 1, position - self.mean
        dense, products = dense_size(self.squares), np.zeros_like(self.squares)
        products[:dense, :dense] = np.outer(surprise[:dense], surprise[:dense])
        products[-1, dense:] = surprise[dense:] ** 2
        return Moments(seen, self.mean + surprise / seen, self.squares + products * (1 - 1 / seen))

    def factor(self, before: Floats) -> Floats:
        """The root of the covariance. It owes nothing to the parameters' units."""
        covariance, dense = self.squares / (self.seen - 1), dense_size(self.squares)
        variances, rest = covariance.diagonal()[:dense], covariance[-1, dense:]
        if not (np.isfinite(covariance).all() and variances.all() and rest.all()):
            return before  # The chain never moved.
        trust = self.seen / (self.seen + max(PRIOR_DRAWS, dense / 2))
        shrunk = trust * covariance[:dense, :dense] + (1 - trust) * np.diag(variances)
        factor = np.zeros_like(covariance)
        factor[:dense, :dense], factor[-1, dense:] = np.linalg.cholesky(shrunk), np.sqrt(rest)
        return factor


@dataclass(frozen=True)
class AdaptiveState(NutsState):
    averaging: Averaging
    moments: Moments
    steps: int
    """How many steps the chain has taken."""


Adaptive = TypeVar("Adaptive", bound=AdaptiveState)


@dataclass(frozen=True)
class WindowAdaptation:
    """The `Sampler` that tunes the step size and the mass of `nuts` during its first steps."""

    nuts: NUTS
    warm_up: int
    """The steps in which it adapts. They are not draws from the density."""
    target_acceptance: float = 0.8

    def init(self, position: Floats, density: Density, generator: Generator) -> AdaptiveState:
        state = self.nuts.init(position, density, generator)
        averaging, moments = Averaging.about(state.step_size), Moments.empty(state.factor.shape)
        return AdaptiveState(**vars(state), averaging=averaging, moments=moments, steps=0)

    def step(
        self, state: Adaptive, density: Density, generator: Generator
    ) -> tuple[Adaptive, Transition]:
        if not state.steps:
            state = self._restart(state, density, generator)
        state, transition = self.nuts.step(state, density, generator)
        state = replace(state, steps=(step := state.steps + 1))
        if step > self.warm_up:
            return state, transition
        averaging = state.averaging.after(self.target_acceptance - transition.acceptance_rate)
        size = math.exp(averaging.average if step == self.warm_up else averaging.trial)
        state = replace(state, averaging=averaging, step_size=size)
        if window := next((each for each in self._windows if step in each), None):
            state = replace(state, moments=state.moments.after(state.position))
            if step == window[-1]:
                factor = state.moments.factor(state.factor)
                state = replace(state, factor=factor, moments=Moments.empty(factor.shape))
                state = self._restart(state, density, generator)
        return state, transition

    def _restart(self, state: Adaptive, density: Density, generator: Generator) -> Adaptive:
        """Begins the averaging anew, from a step size that suits the present mass."""
        size = self.nuts.find_step_size(state, density, generator)
        return replace(state, step_size=size, averaging=Averaging.about(size))

    @cached_property
    def _windows(self) -> list[range]:
        return windows(self.warm_up)


def windows(warm_up: int) -> list[range]:
    """The steps, counted from 1, of each window in which the mass is estimated."""
    if warm_up < MIN_WINDOWED_STEPS:
        return []
    if warm_up < OPENING + FIRST_WINDOW + CLOSING:
        return [range(1 + warm_up * 15 // 100, 1 + warm_up * 3 // 4)]
    edges, length, last = [OPENING], FIRST_WINDOW, warm_up - CLOSING
    while edges[-1] + 3 * length <= last:  # There is room for this one, and for the next.
        edges.append(edges[-1] + length)
        length *= 2
    return [range(start + 1, stop + 1) for start, stop in pairwise([*edges, last])]
