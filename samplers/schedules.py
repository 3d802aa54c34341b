"""Step sizes as functions of the step, which counts from 1."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class ConstantSchedule:
    value: float

    def __call__(self, step: int) -> float:
        return self.value


@dataclass(frozen=True)
class PolynomialSchedule:
    """a (b + t)^−γ. With γ in (0.5, 1] it meets Welling and Teh's conditions for convergence."""

    a: float
    b: float
    gamma: float

    def __call__(self, step: int) -> float:
        return self.a * math.pow(self.b + step, -self.gamma)


@dataclass(frozen=True)
class CosineSchedule:
    """Falls from `initial` at step 1 to `final_fraction` of it at step `steps`, and stays there.

    Large steps early find a mode fast; small steps late sample it with little bias.
    """

    initial: float
    steps: int
    final_fraction: float = 0.02

    def __call__(self, step: int) -> float:
        progress = min(1.0, (step - 1) / max(1, self.steps - 1))
        height = (1 + math.cos(math.pi * progress)) / 2
        return self.initial * (self.final_fraction + (1 - self.final_fraction) * height)


@dataclass(frozen=True)
class CyclicalSchedule:
    """The cosine schedule, begun anew every `cycle_steps`.

    Each restart throws the chain out of its mode, so keep draws only from a cycle's end. Zhang et
    al. (2020), Cyclical Stochastic Gradient MCMC for Bayesian Deep Learning.
    """

    initial: float
    cycle_steps: int
    final_fraction: float = 0.02

    def __call__(self, step: int) -> float:
        cycle = CosineSchedule(self.initial, self.cycle_steps, self.final_fraction)
        return cycle((step - 1) % self.cycle_steps + 1)
