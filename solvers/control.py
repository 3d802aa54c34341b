"""Step-size control, for each sample on its own. Nothing here is differentiated.

The PI controller and the first step follow Hairer, Nørsett and Wanner, Solving Ordinary
Differential Equations I (section II.4) and II (section IV.2).
"""

from typing import Protocol

import torch
from torch import Tensor

from bnode.solvers.span import Field

SAFETY = 0.9
MIN_FACTOR = 0.2
MAX_FACTOR = 10.0
MEMORY_EXPONENT = 0.04
MIN_REMEMBERED_ERROR = 1e-4
# A step that would stop this close to the end is stretched to it, to leave no sliver.
STRETCH = 1.01
# Steps shorter than this many rounding errors of the elapsed time count as an underflow.
MIN_STEP_EPSILONS = 4.0


class Controller(Protocol):
    """Chooses step sizes. Times, sizes and errors are [batch], and states are [batch, ...]."""

    setup_calls: int
    """Field calls that `first_size` makes."""

    def first_size(self, rate: Field, state: Tensor, slope: Tensor) -> Tensor:
        """The size of the first step to try, given the initial state and its slope."""
        ...

    def judge(self, start: Tensor, stop: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        """Whether to accept the step from `start` to `stop`, and the size to try next."""
        ...


class AdaptiveController:
    """Keeps each sample's error estimate under its tolerance, with PI control."""

    setup_calls = 1

    def __init__(
        self, length: float, rtol: float, atol: float, order: int, last_error: Tensor | float = 1.0
    ) -> None:
        self._length, self._rtol, self._atol, self._order = length, rtol, atol, order
        self.last_error = last_error
        """That of each sample's latest accepted step. The controller remembers nothing else."""

    @torch.no_grad()
    def first_size(self, rate: Field, state: Tensor, slope: Tensor) -> Tensor:
        scale = self._atol + self._rtol * state.abs()
        magnitude, speed = rms(state / scale), rms(slope / scale)
        trial = torch.where(torch.minimum(magnitude, speed) < 1e-5, 1e-6, 0.01 * magnitude / speed)
        trial = trial.nan_to_num(nan=0).clamp(max=self._length)
        trial_slope = rate(trial, state + per_sample(trial, state) * slope)
        curvature = rms((trial_slope - slope) / scale) / trial
        size = (0.01 / torch.fmax(speed, curvature).clamp(min=1e-15)) ** (1 / self._order)
        smallest = min_step(torch.zeros_like(size), self._length)
        return torch.fmax(torch.fmin(100 * trial, size), smallest)

    def judge(self, start: Tensor, stop: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        accept = error <= 1
        factor = SAFETY * torch.where(
            accept,
            error ** -error_exponent(self._order) * self.last_error**MEMORY_EXPONENT,
            error ** (-1 / self._order),
        )
        factor = factor.nan_to_num(nan=MIN_FACTOR).clamp(MIN_FACTOR, MAX_FACTOR)
        remembered = error.clamp(min=MIN_REMEMBERED_ERROR)
        self.last_error = torch.where(accept, remembered, self.last_error)
        return accept, (stop - start) * factor


class FixedController:
    """Takes `count` equal steps, and gives up at the first that is not finite."""

    setup_calls = 0

    def __init__(self, length: float, count: int) -> None:
        self._size = length / count
        self._taken = 0

    def first_size(self, rate: Field, state: Tensor, slope: Tensor) -> Tensor:
        return state.new_full((len(state),), self._size)

    def judge(self, start: Tensor, stop: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        self._taken += 1
        accept = ~error.isnan()
        # Aiming at a multiple of the size, rather than adding it up, keeps rounding from drifting.
        return accept, torch.where(accept, (self._taken + 1) * self._size - stop, 0.0)


def error_exponent(order: float) -> float:
    """The power of an accepted step's error by which the PI controller divides the step size."""
    return 1 / order - 0.75 * MEMORY_EXPONENT


def constants(order: int) -> dict[str, float]:
    """What a CUDA kernel needs to control a method of that order as this module does, by name."""
    return {
        "SAFETY": SAFETY,
        "MIN_FACTOR": MIN_FACTOR,
        "MAX_FACTOR": MAX_FACTOR,
        "ERROR_EXPONENT": error_exponent(order),
        "MEMORY_EXPONENT": MEMORY_EXPONENT,
        "MIN_REMEMBERED_ERROR": MIN_REMEMBERED_ERROR,
        "STRETCH": STRETCH,
        "MIN_STEP_EPSILONS": MIN_STEP_EPSILONS,
    }


@torch.no_grad()
def error_norm(error: Tensor, before: Tensor, after: Tensor, rtol: float, atol: float) -> Tensor:
    """Each sample's error in units of its tolerance; NaN where the step is not finite."""
    scale = atol + rtol * torch.maximum(before.abs(), after.abs())
    # 0 × ∞ is NaN: an infinite state must not pass by making its own tolerance infinite.
    return rms(error / scale + 0 * (after + error))


def min_step(elapsed: Tensor, length: float) -> Tensor:
    """The shortest step that is not an underflow, at that time in a span of that length."""
    epsilon = torch.finfo(elapsed.dtype).eps
    return MIN_STEP_EPSILONS * epsilon * elapsed.clamp(min=epsilon * length)


def rms(values: Tensor) -> Tensor:
    """The root mean square of each sample's components."""
    return values.reshape(values.shape[0], -1).square().mean(dim=1).sqrt()


def per_sample(values: Tensor, state: Tensor) -> Tensor:
    """One value a sample, shaped to broadcast against `state`."""
    return values.reshape(-1, *[1] * (state.ndim - 1))
