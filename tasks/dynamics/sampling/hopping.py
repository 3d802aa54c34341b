"""Metropolis moves between modes, so that NUTS gives each mode its right weight.

A chain's state includes the mode that it is in, whose shape its mass has. The joint density is the
posterior's times that mode's claim on the position. The claims add up to 1, so the positions
follow the posterior exactly, however poor the modes' normal approximations are.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from bnode.samplers.adaptation.windows import AdaptiveState, WindowAdaptation
from bnode.samplers.mcmc.nuts import Transition
from bnode.samplers.sampler import Density, Floats
from bnode.tasks.dynamics.starting.modes import Modes


@dataclass(frozen=True)
class HoppingState(AdaptiveState):
    mode: int


@dataclass(frozen=True)
class ModeHopping:
    """The `Sampler` that follows each step of NUTS with a try at another mode."""

    within: WindowAdaptation
    modes: Modes

    def init(self, position: Floats, density: Density, generator: Generator) -> HoppingState:
        mode = int(self.modes.log_claims(position).argmax())
        return HoppingState(**vars(self.within.init(position, density, generator)), mode=mode)

    def step(
        self, state: HoppingState, density: Density, generator: Generator
    ) -> tuple[HoppingState, Transition]:
        def accepts(log_ratio: float) -> bool:
            return log_ratio > -generator.exponential()

        modes, mode, before = self.modes, state.mode, state
        state, transition = self.within.step(before, density, generator)
        # NUTS saw the posterior alone, so the claim has yet to accept its move.
        claims, earlier = modes.log_claims(state.position), modes.log_claims(before.position)
        if not accepts(claims[mode] - earlier[mode]):
            claims, state = (
                earlier,
                _at(state, before.position, before.log_density, before.gradient),
            )
        source = int((claims + generator.gumbel(size=len(modes))).argmax())
        # The goal may be the source, or a chain would alternate between two modes of equal mass.
        if (goal := int(generator.integers(len(modes)))) != source:
            position = modes.carry(state.position, source, goal)
            value, gradient = density(position)
            log_jacobian = np.log(modes.stretch(source, goal).diagonal()).sum()
            gain = value + modes.log_claims(position)[goal] - state.log_density - claims[source]
            if accepts(gain + log_jacobian):
                state = _at(state, position, value, gradient)
            else:
                goal = source
        return state if goal == mode else _reshaped(state, modes, goal), transition


def _at(state: HoppingState, position: Floats, value: float, gradient: Floats) -> HoppingState:
    return replace(state, position=position, log_density=value, gradient=gradient)


def _reshaped(state: HoppingState, modes: Modes, goal: int) -> HoppingState:
    """With what the adaptation has learned of one mode's shape carried over to another."""
    moments, source = state.moments, state.mode
    if len(state.factor) == 1:
        before, after = np.linalg.norm(modes.factors[[source, goal]], axis=2)
        ratios = after / before
        factor, squares = state.factor * ratios, moments.squares * ratios**2
        mean = modes.peaks[goal] + ratios * (moments.mean - modes.peaks[source])
    else:
        stretch = modes.stretch(source, goal)
        factor, squares = stretch @ state.factor, stretch @ moments.squares @ stretch.T
        mean = modes.carry(moments.mean, source, goal)
    moments = moments._replace(mean=mean, squares=squares)
    return replace(state, factor=factor, moments=moments, mode=goal)
