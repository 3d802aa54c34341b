"""The density that the samplers aim at, and the one place where N and T enter."""

import math
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

Size = TypeVar("Size", float, Tensor)


@dataclass(frozen=True)
class Target:
    """exp(−U/T), with U(θ) = −Σᵢ log p(yᵢ | xᵢ, θ) − log p(θ) over N training examples.

    Samplers follow the gradient of U/N, so a step size η reads like an SGD learning rate.
    Welling and Teh's ε is 2η/N.
    """

    num_examples: int
    """N: the size of the training set, not of a batch."""
    temperature: float = 1.0
    """T: 1 is the Bayesian posterior."""

    def __post_init__(self) -> None:
        if self.num_examples < 1:
            raise ValueError(f"num_examples must be at least 1, not {self.num_examples}.")
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be at least 0, not {self.temperature}.")

    def gradient(self, mean_loss_gradient: Tensor, log_prior_gradient: Tensor) -> Tensor:
        """An estimate of ∇U/N, from the gradient of a batch's mean negative log likelihood."""
        return mean_loss_gradient.sub(log_prior_gradient, alpha=1 / self.num_examples)

    def noise_scale(self, step_size: Size) -> Size:
        """√(2ηT/N): the noise that balances a step of η along that gradient, or a friction of η."""
        scale: Size = (step_size * (2 * self.temperature / self.num_examples)) ** 0.5
        return scale

    def kinetic_temperature(self, momentum: Tensor) -> Tensor:
        """N times the mean square along the last axis, which is T at equilibrium."""
        return momentum.square().mean(dim=-1, keepdim=True) * self.num_examples
