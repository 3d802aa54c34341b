"""What a sampler is, and the two kinds of density that it may be given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Generator, Tensor

from bnode.samplers.kernel import AnyState, Kernel

Floats = NDArray[np.float64]

Density = Callable[[Floats], tuple[float, Floats]]
"""From a position to its log density, up to a constant, and the gradient of that.

The position and the gradient are shaped [parameter]. Where there is no density, it gives −∞.
"""


class BatchDensity(Protocol):
    """A posterior that is known only through batches of its data."""

    def estimate(self, position: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """A batch's mean loss, and its unbiased estimate of the gradient of U/N (see `Target`).

        The position and the gradient are shaped [parameter].
        """
        ...


Position = TypeVar("Position", contravariant=True)
AnyDensity = TypeVar("AnyDensity", contravariant=True)
AnyGenerator = TypeVar("AnyGenerator", contravariant=True)
Info = TypeVar("Info", covariant=True)


class Sampler(Protocol[Position, AnyDensity, AnyGenerator, AnyState, Info]):
    """A Markov transition. It calls the density itself, as often as it needs.

    All that a chain remembers is in its state: a named tuple or a dataclass of arrays, numbers and
    more of its kind, with a `position` shaped [parameter]. A checkpoint stores just that.
    """

    def init(self, position: Position, density: AnyDensity, generator: AnyGenerator) -> AnyState:
        """The state of a chain that starts at `position`."""
        ...

    def step(
        self, state: AnyState, density: AnyDensity, generator: AnyGenerator
    ) -> tuple[AnyState, Info]:
        """The next state, and a named tuple of what the step measured. `state` is not changed."""
        ...


class GradientInfo(NamedTuple):
    loss: Tensor
    """The batch's mean loss, before the step."""
    gradient: Tensor
    """The estimate that the step followed, shaped [parameter]."""
    kinetic_temperature: Tensor | None
    """After the step, shaped [1]. None for a kernel without momentum."""


@dataclass(frozen=True)
class StochasticGradient(Generic[AnyState]):
    """The `Sampler` that hands a kernel, such as `SGHMC`, one estimate of the gradient a step.

    It reads nothing back from the device, so it can run inside a CUDA graph.
    """

    kernel: Kernel[AnyState]
    step_size: float | Tensor
    """One for all parameters, or one for each."""

    def init(self, position: Tensor, density: BatchDensity, generator: Generator) -> AnyState:
        return self.kernel.init(position)

    def step(
        self, state: AnyState, density: BatchDensity, generator: Generator
    ) -> tuple[AnyState, GradientInfo]:
        position: Tensor = state.position  # type: ignore[attr-defined]
        loss, gradient = density.estimate(position, generator)
        moved, temperature = self.kernel.step(state, gradient, self.step_size, generator), None
        # Not `isinstance`, which for a protocol takes as long as a small model's update.
        if measure := getattr(self.kernel, "kinetic_temperature", None):
            temperature = measure(moved)
        return moved, GradientInfo(loss, gradient, temperature)
