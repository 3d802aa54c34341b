"""Output times, as the engines see them: time elapsed since the start, always increasing.

Counting from the start makes a backward solve the same code as a forward one, and keeps
float32 steps exact on a span that begins far from zero.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Span:
    """The output times of a solve, from its start to its end, rising or falling."""

    times: tuple[float, ...]
    exact: bool = False
    """Whether time is kept, and given to the field, in float64 whatever the state's type."""
    margins: tuple[float, float] = (0.0, 0.0)
    """How far inside the start and the end the field is called, to keep off a jump on either."""

    @classmethod
    def through(cls, times: Sequence[float] | Tensor) -> "Span":
        """The span of a caller's `times`. Raises a ValueError if they cannot be solved for."""
        if isinstance(times, Tensor):
            if times.ndim != 1:
                raise ValueError(f"times must be one-dimensional, not {list(times.shape)}.")
            if times.requires_grad:
                raise ValueError("There are no gradients with respect to times: detach them.")
            times = times.tolist()
        values = tuple(float(time) for time in times)
        if len(values) < 2 or not all(map(math.isfinite, values)):
            raise ValueError("times needs at least two finite values: the start and an end.")
        direction = math.copysign(1, values[-1] - values[0])
        for index, (before, after) in enumerate(pairwise(values), start=1):
            if (after - before) * direction <= 0:
                raise ValueError(
                    f"times must strictly rise or strictly fall, but times[{index}] = {after} "
                    f"follows {before}: sort them and drop repeats."
                )
        return cls(values)

    @property
    def start(self) -> float:
        return self.times[0]

    @property
    def end(self) -> float:
        return self.times[-1]

    @property
    def direction(self) -> float:
        return math.copysign(1, self.end - self.start)

    @property
    def length(self) -> float:
        return abs(self.end - self.start)

    @property
    def magnitude(self) -> float:
        """The largest absolute time, to which the rounding of times is proportional."""
        return max(abs(self.start), abs(self.end))

    @property
    def interior(self) -> list[float]:
        """The time elapsed at each output between the first and the last."""
        return [abs(time - self.start) for time in self.times[1:-1]]

    def time_type(self, state: Tensor) -> torch.dtype:
        return torch.float64 if self.exact else state.dtype

    def time_at(self, elapsed: float) -> float:
        return self.start + self.direction * elapsed

    def in_elapsed_time(self, field: Field) -> Field:
        """`field` as a function of elapsed time. It is never called outside the span."""
        after_start, before_end = (self.direction * margin for margin in self.margins)
        earliest, latest = sorted((self.start + after_start, self.end - before_end))

        def rate(elapsed: Tensor, state: Tensor) -> Tensor:
            time = self.start + self.direction * elapsed.to(self.time_type(state))
            slope = slope_at(field, time.clamp(earliest, latest), state)
            return slope if self.direction > 0 else -slope

        return rate


def slope_at(field: Field, time: Tensor, state: Tensor) -> Tensor:
    """What `field` returns, in the state's type. Raises a ValueError if its shape is another."""
    slope = field(time, state)
    if slope.shape != state.shape:
        raise ValueError(
            f"The field turned a state of shape {list(state.shape)} into a slope of shape "
            f"{list(slope.shape)}: the two must match. Its t has shape [batch], so a column of "
            "times is t[:, None]."
        )
    return slope.to(state.dtype)


def equal_steps(length: float, step_size: float) -> int:
    """The fewest equal steps that cover `length`, none over `step_size` but for rounding."""
    return math.ceil(length / step_size * (1 - 1e-9))
