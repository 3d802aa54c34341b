"""What samplers and chains need of a model: a spec's network, a user's module or some ODEs."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from bnode.spec.dataset import Shape

Array = TypeVar("Array")
Batch = TypeVar("Batch", contravariant=True)
AnyGenerator = TypeVar("AnyGenerator", contravariant=True)


class Model(Protocol[Array, Batch, AnyGenerator]):
    """A posterior over one flat vector, the position, whose every coordinate is unbounded.

    A model keeps room to work in, so each chain has its own.
    """

    @property
    def shapes(self) -> Mapping[str, Shape]:
        """The name and shape of each array of a draw, in their order in a flat draw."""
        ...

    def init(self, generator: AnyGenerator) -> Array:
        """A position to start from, shaped [parameter]."""
        ...

    def value_and_grad(self, position: Array, batch: Batch) -> tuple[float, Array]:
        """The log posterior density up to a constant, and its gradient, shaped [parameter].

        The likelihood of the batch is scaled up to stand for that of all the data.
        """
        ...

    def draw(self, position: Array) -> Array:
        """What is stored for a position: the arrays of `shapes` in their own units, end to end."""
        ...

    def pointwise_log_likelihood(self, draw: Array, batch: Batch) -> Array:
        """The log density of each of the batch's observations, given a flat draw."""
        ...
