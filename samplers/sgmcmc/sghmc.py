"""Stochastic gradient Hamiltonian Monte Carlo."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from bnode.samplers.kernel import PhaseState, as_size, check_share, standard_normal
from bnode.samplers.target import Target


@dataclass(frozen=True)
class SGHMC:
    """m ← (1 − α) m − √η g + √(2αT/N) ξ, then θ ← θ + √η m.

    Chen, Fox and Guestrin (2014), Stochastic Gradient Hamiltonian Monte Carlo, with their estimate
    of the gradient's noise set to zero. It is SGD with a learning rate of η and a momentum of
    1 − α, plus noise, and travels like SGLD with a step of η/α. The first choice for a network.
    """

    target: Target
    friction: float = 0.1
    """α: the share of the momentum that a step takes away."""

    def __post_init__(self) -> None:
        check_share("friction", self.friction)

    def init(self, position: Tensor) -> PhaseState:
        return PhaseState(position, torch.zeros_like(position))

    def step(
        self, state: PhaseState, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> PhaseState:
        time = as_size(step_size, gradient).sqrt()
        noise = standard_normal(gradient, generator) * self.target.noise_scale(self.friction)
        momentum = noise.add(state.momentum, alpha=1 - self.friction)
        momentum = momentum.addcmul(gradient, time, value=-1)
        return PhaseState(state.position.addcmul(momentum, time), momentum)

    def kinetic_temperature(self, state: PhaseState) -> Tensor:
        # However small η is, this update inflates the variance of m, though not that of θ.
        return self.target.kinetic_temperature(state.momentum) * (1 - self.friction / 2)
