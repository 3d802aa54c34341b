"""Metropolis moves between modes, so that NUTS gives each mode its right weight.

A chain's state includes the mode that it is in, whose shape its mass has. The joint density is the
posterior's times that mode's claim on the position. The claims add up to 1, so the positions
follow the posterior exactly, however poor the modes' normal approximations are.
"""

import numpy as np
from numpy.random import Generator

from bnode.samplers.mcmc.nuts import NutsState
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.tasks.dynamics.target import DynamicsModel


def hop(
    target: DynamicsModel,
    modes: Modes,
    mode: int,
    before: NutsState,
    after: NutsState,
    generator: Generator,
) -> tuple[int, NutsState]:
    """Follows a step of NUTS from `before` to `after` in `mode`. Gives the next mode and state."""

    def accepts(log_ratio: float) -> bool:
        return log_ratio > -generator.exponential()

    # NUTS saw the posterior alone, so the claim has yet to accept its move.
    state, claims = after, modes.log_claims(after.position)
    if not accepts(claims[mode] - (earlier := modes.log_claims(before.position))[mode]):
        claims = earlier
        state = after._replace(
            position=before.position, gradient=before.gradient, log_density=before.log_density
        )
    source = int((claims + generator.gumbel(size=len(modes))).argmax())
    # The goal may be the source, or a chain would alternate between two modes of equal mass.
    if (goal := int(generator.integers(len(modes)))) != source:
        position = modes.carry(state.position, source, goal)
        density, gradient = target(position)
        log_jacobian = np.log(modes.stretch(source, goal).diagonal()).sum()
        gain = density + modes.log_claims(position)[goal] - state.log_density - claims[source]
        if accepts(gain + log_jacobian):
            state = state._replace(position=position, gradient=gradient, log_density=density)
        else:
            goal = source
    return goal, state if goal == mode else _reshaped(state, modes, mode, goal)


def _reshaped(state: NutsState, modes: Modes, source: int, goal: int) -> NutsState:
    """With what the adaptation has learned of one mode's shape carried over to another."""
    moments = state.moments
    if len(state.factor) == 1:
        before, after = np.linalg.norm(modes.factors[[source, goal]], axis=2)
        ratios = after / before
        factor, squares = state.factor * ratios, moments.squares * ratios**2
        mean = modes.peaks[goal] + ratios * (moments.mean - modes.peaks[source])
    else:
        stretch = modes.stretch(source, goal)
        factor, squares = stretch @ state.factor, stretch @ moments.squares @ stretch.T
        mean = modes.carry(moments.mean, source, goal)
    return state._replace(factor=factor, moments=moments._replace(mean=mean, squares=squares))
