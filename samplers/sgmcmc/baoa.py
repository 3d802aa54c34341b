"""Langevin dynamics with momentum, split into a kick, two drifts and an exact thermostat."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from bnode.samplers.kernel import PhaseState, as_size, check_share, standard_normal
from bnode.samplers.target import Target


@dataclass(frozen=True)
class BAOA:
    """m′ = m − √η g, m ← c m′ + √((1 − c²) T/N) ξ, then θ ← θ + √η (m′ + m) / 2, with c = 1 − α.

    Its positions are those of BAOAB: Leimkuhler and Matthews (2013), Rational Construction of
    Stochastic Numerical Methods for Molecular Sampling. With exact gradients it samples a Gaussian
    exactly at any stable step size, so choose it over SGHMC when batches are large.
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
        time, kept = as_size(step_size, gradient).sqrt(), 1 - self.friction
        kicked = state.momentum.addcmul(gradient, time, value=-1)
        noise = standard_normal(gradient, generator) * self.target.noise_scale((1 - kept**2) / 2)
        momentum = noise.add(kicked, alpha=kept)
        return PhaseState(state.position.addcmul(kicked + momentum, time, value=0.5), momentum)

    def kinetic_temperature(self, state: PhaseState) -> Tensor:
        return self.target.kinetic_temperature(state.momentum)
