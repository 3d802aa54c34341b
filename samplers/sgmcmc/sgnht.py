"""The stochastic gradient Nosé-Hoover thermostat."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from bnode.samplers.kernel import as_size, check_share, standard_normal
from bnode.samplers.target import Target


class ThermostatState(NamedTuple):
    position: Tensor
    momentum: Tensor
    friction: Tensor


@dataclass(frozen=True)
class SGNHT:
    """m ← (1 − ζ) m − √η g + √(2αT/N) ξ, then θ ← θ + √η m and ζ ← ζ + κ (K/T − 1).

    K is the kinetic temperature, so the friction ζ rises until it has soaked up the heat of the
    minibatches. Ding et al. (2014), Bayesian Sampling Using Stochastic Gradient Thermostats. Choose
    it when SGHMC runs hot. There is one ζ for all weights: it is exact only for noise that is alike
    in every direction, and otherwise gets the temperature right on average.
    """

    target: Target
    friction: float = 0.1
    """α: where ζ starts, and where it would stay with exact gradients."""
    adaptation: float = 0.01
    """κ: the inverse of the thermostat's mass."""

    def __post_init__(self) -> None:
        check_share("friction", self.friction)
        check_share("adaptation", self.adaptation)
        if not self.target.temperature:
            raise ValueError("A thermostat needs a temperature above 0: for 0, use SGHMC.")

    def init(self, position: Tensor) -> ThermostatState:
        friction = position.new_full((*position.shape[:-1], 1), self.friction)
        return ThermostatState(position, torch.zeros_like(position), friction)

    def step(
        self,
        state: ThermostatState,
        gradient: Tensor,
        step_size: float | Tensor,
        generator: Generator,
    ) -> ThermostatState:
        time = as_size(step_size, gradient).sqrt()
        noise = standard_normal(gradient, generator) * self.target.noise_scale(self.friction)
        momentum = noise.addcmul(state.momentum, 1 - state.friction)
        momentum = momentum.addcmul(gradient, time, value=-1)
        moved = ThermostatState(state.position.addcmul(momentum, time), momentum, state.friction)
        excess = self.kinetic_temperature(moved) / self.target.temperature - 1
        # Past 1, friction would reverse the momentum, and past 2 amplify it.
        friction = state.friction.add(excess, alpha=self.adaptation).clamp(max=1)
        return moved._replace(friction=friction)

    def kinetic_temperature(self, state: ThermostatState) -> Tensor:
        # The same correction as SGHMC's. Without it the thermostat would run θ too cold.
        return self.target.kinetic_temperature(state.momentum) * (1 - state.friction / 2)
