"""The update rule inside a stochastic-gradient sampler or an optimiser."""

from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import torch
from torch import Generator, Tensor


class State(NamedTuple):
    position: Tensor


class PhaseState(NamedTuple):
    position: Tensor
    momentum: Tensor


AnyState = TypeVar("AnyState")


class Kernel(Protocol[AnyState]):
    """A step makes a new state and reads nothing back, so it can run inside a CUDA graph.

    A state is a named tuple of tensors, one of which is `position`.
    """

    def init(self, position: Tensor) -> AnyState: ...

    def step(
        self, state: AnyState, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> AnyState: ...


@runtime_checkable
class MomentumKernel(Kernel[AnyState], Protocol):
    def kinetic_temperature(self, state: AnyState) -> Tensor:
        """Averages to T if the step size is small enough, and to more if it is not."""
        ...


def as_size(step_size: float | Tensor, like: Tensor) -> Tensor:
    return torch.as_tensor(step_size, dtype=like.dtype, device=like.device)


def check_share(name: str, value: float) -> None:
    if not 0 < value <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, not {value}.")


def standard_normal(like: Tensor, generator: Generator) -> Tensor:
    return torch.empty_like(like).normal_(generator=generator)
