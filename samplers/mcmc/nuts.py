"""NUTS, a transition at a time. All that it remembers is in its state."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnode.samplers.adaptation.windows import Averaging, Moments, windows
from bnode.samplers.mcmc.tree import GRADIENT, MOMENTUM, POSITION, Floats, Tree

MAX_HALVINGS = 60


class NutsState(NamedTuple):
    position: Floats
    gradient: Floats
    log_density: float
    step_size: float
    factor: Floats
    """As a `Tree` has it."""
    averaging: Averaging
    moments: Moments


class Transition(NamedTuple):
    """These are ArviZ's names."""

    step_size: float
    acceptance_rate: float
    tree_depth: int
    n_steps: int
    energy: float
    diverging: bool
    """Its last doubling was thrown away, for a leap in energy or a density of 0."""


@dataclass(frozen=True)
class NUTS:
    follow: Callable[[Tree, float, float], None]
    """Runs `doubling.begin` with these arguments, and then `doubling.advance` to its end."""
    warm_up: int
    """The steps in which it adapts. They are not draws from the density."""
    target_acceptance: float = 0.8
    max_depth: int = 10
    dense: bool = False

    def init(self, position: Floats, gradient: Floats, log_density: float) -> NutsState:
        factor = np.eye(len(position)) if self.dense else np.ones((1, len(position)))
        tuning = 1.0, factor, Averaging.about(1.0), Moments.empty(factor.shape)
        return NutsState(position, gradient, log_density, *tuning)

    def step(
        self, state: NutsState, step: int, generator: Generator
    ) -> tuple[NutsState, Transition]:
        """`step` counts from 1."""
        if step == 1:
            state = self._find_step_size(state, generator)
        tree = self._grow(state, self.max_depth, generator)
        (progress,), chosen, summary = tree.progress, tree.subtrees[0], tree.summaries[0]
        transition = Transition(
            step_size=state.step_size,
            acceptance_rate=float(progress["acceptance"] / progress["leaves"]),
            tree_depth=int(progress["depth"]),
            n_steps=int(progress["leaves"]),
            energy=float(summary["energy"]),
            diverging=bool(progress["diverged"]),
        )
        state = state._replace(
            position=chosen[POSITION].copy(),
            gradient=chosen[GRADIENT].copy(),
            log_density=float(summary["log_density"]),
        )
        if step <= self.warm_up:
            state = self._adapt(state, step, transition.acceptance_rate, generator)
        return state, transition

    def _grow(self, state: NutsState, max_depth: int, generator: Generator) -> Tree:
        tree = Tree.of(state.factor, max_depth)
        tree.tip[POSITION], tree.tip[GRADIENT] = state.position, state.gradient
        generator.standard_normal(out=tree.tip[MOMENTUM])
        generator.random(out=tree.uniforms)
        self.follow(tree, state.log_density, state.step_size)
        return tree

    def _adapt(
        self, state: NutsState, step: int, acceptance: float, generator: Generator
    ) -> NutsState:
        averaging = state.averaging.after(self.target_acceptance - acceptance)
        size = math.exp(averaging.average if step == self.warm_up else averaging.trial)
        state = state._replace(averaging=averaging, step_size=size)
        if (window := next((each for each in self._windows if step in each), None)) is None:
            return state
        moments = state.moments.after(state.position)
        if step < window[-1]:
            return state._replace(moments=moments)
        factor, moments = moments.factor(state.factor), Moments.empty(state.factor.shape)
        return self._find_step_size(state._replace(factor=factor, moments=moments), generator)

    def _find_step_size(self, state: NutsState, generator: Generator) -> NutsState:
        """Doubles or halves it, until a single leapfrog step is accepted about half the time."""

        def is_small(size: float) -> bool:
            tree = self._grow(state._replace(step_size=size), 1, generator)
            return bool(tree.progress[0]["acceptance"] > 0.5)

        size, growing = state.step_size, is_small(state.step_size)
        for _ in range(MAX_HALVINGS):
            if is_small(size := size * 2 if growing else size / 2) != growing:
                break
        return state._replace(step_size=size, averaging=Averaging.about(size))

    @cached_property
    def _windows(self) -> list[range]:
        return windows(self.warm_up)
