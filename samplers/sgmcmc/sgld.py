"""Stochastic gradient Langevin dynamics."""

from dataclasses import dataclass

from torch import Generator, Tensor

from bnode.samplers.kernel import State, as_size, standard_normal
from bnode.samplers.target import Target


@dataclass(frozen=True)
class SGLD:
    """θ ← θ − η g + √(2ηT/N) ξ, with g from `Target.gradient` and ξ standard normal.

    Welling and Teh (2011), Bayesian Learning via Stochastic Gradient Langevin Dynamics. There is
    no accept step, so the draws carry a bias that vanishes with η.
    """

    target: Target

    def init(self, position: Tensor) -> State:
        return State(position)

    def step(
        self, state: State, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> State:
        size = as_size(step_size, gradient)
        drifted = state.position.addcmul(gradient, size, value=-1)
        noise = standard_normal(drifted, generator)
        return State(drifted.addcmul(noise, self.target.noise_scale(size)))
