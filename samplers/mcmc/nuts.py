"""The No-U-Turn sampler, a transition at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from bnode.samplers.mcmc import doubling
from bnode.samplers.mcmc.doubling import GRADIENT, MOMENTUM, POSITION, Tree
from bnode.samplers.sampler import Density, Floats

MAX_HALVINGS = 60


@dataclass(frozen=True)
class NutsState:
    position: Floats
    gradient: Floats
    log_density: float
    step_size: float
    factor: Floats
    """L, where L Lᵀ is the inverse mass, laid out as `doubling.dense_size` says."""


State = TypeVar("State", bound=NutsState)


class Transition(NamedTuple):
    """What one step of NUTS did, under the names that ArviZ uses."""

    step_size: float
    acceptance_rate: float
    tree_depth: int
    n_steps: int
    energy: float
    diverging: bool
    """Its last doubling was thrown away, for a leap in energy or a density of 0."""
    reached_max_depth: bool


@dataclass(frozen=True)
class NUTS:
    """A `Sampler` with a fixed step size and mass. `WindowAdaptation` tunes both.

    Choose it where the exact gradient is affordable: its draws have no bias from the step size.
    """

    step_size: float = 1.0
    max_depth: int = 10
    """A step takes at most 2^max_depth leapfrog steps."""
    dense: bool = False
    """Whether the mass is a whole matrix, and not a diagonal."""
    follow: Callable[[Tree, float, float], None] | None = None
    """A fast path: `doubling.follow`, compiled together with the density."""
    dense_block: int = 0
    """How many of the first coordinates have a whole matrix, if the mass is not `dense`."""
    refinements: int = 0
    """How often a leapfrog step may be halved where the curvature is too sharp for it."""

    def init(self, position: Floats, density: Density, generator: Generator) -> NutsState:
        log_density, gradient = density(position)
        size = len(position)
        factor = np.eye(size if self.dense else min(self.dense_block + 1, size), size)
        factor[-1, doubling.dense_size(factor) :] = 1
        return NutsState(position, gradient, float(log_density), self.step_size, factor)

    def step(
        self, state: State, density: Density, generator: Generator
    ) -> tuple[State, Transition]:
        tree = self._grow(state, density, self.max_depth, generator)
        (progress,), chosen, summary = tree.progress, tree.subtrees[0], tree.summaries[0]
        moved = replace(
            state,
            position=chosen[POSITION].copy(),
            gradient=chosen[GRADIENT].copy(),
            log_density=float(summary["log_density"]),
        )
        return moved, Transition(
            step_size=state.step_size,
            acceptance_rate=float(progress["acceptance"] / progress["leaves"]),
            tree_depth=int(progress["depth"]),
            n_steps=int(progress["gradients"]),
            energy=float(summary["energy"]),
            diverging=bool(progress["diverged"]),
            reached_max_depth=bool(progress["depth"] == self.max_depth),
        )

    def find_step_size(self, state: NutsState, density: Density, generator: Generator) -> float:
        """Doubles or halves the state's, until one leapfrog step is accepted half the time."""

        def is_small(size: float) -> bool:
            tree = self._grow(replace(state, step_size=size), density, 1, generator)
            return bool(tree.progress[0]["acceptance"] > 0.5)

        size, growing = state.step_size, is_small(state.step_size)
        for _ in range(MAX_HALVINGS):
            if is_small(size := size * 2 if growing else size / 2) != growing:
                break
        return size

    def _grow(self, state: NutsState, density: Density, depth: int, generator: Generator) -> Tree:
        tree = Tree.of(state.factor, depth, self.refinements)
        tree.tip[POSITION], tree.tip[GRADIENT] = state.position, state.gradient
        generator.standard_normal(out=tree.tip[MOMENTUM])
        generator.random(out=tree.uniforms)
        follow = self.follow or partial(doubling.follow, density)
        follow(tree, state.log_density, state.step_size)
        return tree
