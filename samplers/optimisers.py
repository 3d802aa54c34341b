"""Point estimates, as baselines: they follow a gradient to a minimum, with no noise."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor


class MomentumState(NamedTuple):
    position: Tensor
    velocity: Tensor


@dataclass(frozen=True)
class SGD:
    """v ← μ v + g, then θ ← θ − η v."""

    momentum: float = 0.0

    def init(self, position: Tensor) -> MomentumState:
        return MomentumState(position, torch.zeros_like(position))

    def step(
        self,
        state: MomentumState,
        gradient: Tensor,
        step_size: float | Tensor,
        generator: Generator,
    ) -> MomentumState:
        velocity = gradient.add(state.velocity, alpha=self.momentum)
        return MomentumState(state.position - step_size * velocity, velocity)


class AdamState(NamedTuple):
    position: Tensor
    mean: Tensor
    mean_square: Tensor
    steps: Tensor


@dataclass(frozen=True)
class Adam:
    """θ ← θ − η m / (√v + ε), with m and v the unbiased running means of g and g².

    Kingma and Ba (2015), Adam: A Method for Stochastic Optimization.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def init(self, position: Tensor) -> AdamState:
        steps = position.new_zeros(1, dtype=torch.float64)
        return AdamState(position, torch.zeros_like(position), torch.zeros_like(position), steps)

    def step(
        self, state: AdamState, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> AdamState:
        steps = state.steps + 1
        mean = state.mean.lerp(gradient, 1 - self.betas[0])
        mean_square = state.mean_square.lerp(gradient.square(), 1 - self.betas[1])
        first, second = ((1 - beta**steps).to(gradient.dtype) for beta in self.betas)
        direction = mean / ((mean_square / second).sqrt() + self.epsilon)
        return AdamState(state.position - step_size / first * direction, mean, mean_square, steps)
