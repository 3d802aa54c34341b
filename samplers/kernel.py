"""What every sampler looks like."""

from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Generator, Tensor


class State(NamedTuple):
    position: Tensor


AnyState = TypeVar("AnyState")


class Kernel(Protocol[AnyState]):
    """A step makes a new state and reads nothing back, so it can run inside a CUDA graph.

    A state is a named tuple of tensors, one of which is `position`.
    """

    def init(self, position: Tensor) -> AnyState: ...

    def step(
        self, state: AnyState, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> AnyState: ...


def standard_normal(like: Tensor, generator: Generator) -> Tensor:
    return torch.empty_like(like).normal_(generator=generator)
