"""Preconditioned stochastic gradient Langevin dynamics."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from bnode.samplers.kernel import as_size, check_share, standard_normal
from bnode.samplers.target import Target


class PreconditionedState(NamedTuple):
    position: Tensor
    mean_square: Tensor
    weight: Tensor
    """The sum of the running mean's weights, which divides out its start from zero."""


@dataclass(frozen=True)
class PSGLD:
    """θ ← θ − ηG g + √(2ηGT/N) ξ, with G = 1 / (ε + √v) and v a running mean of g².

    Li, Chen, Carlson and Carin (2016), Preconditioned Stochastic Gradient Langevin Dynamics for
    Deep Neural Networks. Choose it when the weights' gradients differ widely in size; η then reads
    like Adam's learning rate. The term in the derivative of G is left out, so beside the bias of
    the step size there is one that shrinks only as v averages over more of the posterior.
    """

    target: Target
    adaptation: float = 0.001
    """The weight of the newest g² in v. The paper's 0.01 visibly shifts a small posterior."""
    epsilon: float = 1e-4

    def __post_init__(self) -> None:
        check_share("adaptation", self.adaptation)
        check_share("epsilon", self.epsilon)

    def init(self, position: Tensor) -> PreconditionedState:
        return PreconditionedState(position, torch.zeros_like(position), position.new_zeros(1))

    def step(
        self,
        state: PreconditionedState,
        gradient: Tensor,
        step_size: float | Tensor,
        generator: Generator,
    ) -> PreconditionedState:
        weight = state.weight * (1 - self.adaptation) + self.adaptation
        mean_square = state.mean_square.lerp(gradient.square(), self.adaptation)
        updated = PreconditionedState(state.position, mean_square, weight)
        sizes = as_size(step_size, gradient) / self.root_mean_square(updated)
        drifted = state.position.addcmul(gradient, sizes, value=-1)
        noise = standard_normal(drifted, generator)
        position = drifted.addcmul(noise, self.target.noise_scale(sizes))
        return updated._replace(position=position)

    def root_mean_square(self, state: PreconditionedState) -> Tensor:
        """ε + √v, by which each weight's step size is divided."""
        return (state.mean_square / state.weight).sqrt() + self.epsilon
