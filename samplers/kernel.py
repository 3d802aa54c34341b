"""What every sampler looks like."""

from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor


class State(NamedTuple):
    position: Tensor


class Kernel(Protocol):
    """A step makes a new state and reads nothing back, so it can run inside a CUDA graph."""

    def init(self, position: Tensor) -> State: ...

    def step(
        self, state: State, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> State: ...


def standard_normal(like: Tensor, generator: Generator) -> Tensor:
    return torch.empty_like(like).normal_(generator=generator)
