"""Dropout whose randomness is passed in."""

from torch import Generator, Tensor, nn

from bnode.spec.dataset import Shape


class Dropout(nn.Module):
    """Applies one mask until the next is drawn.

    So a field is the same function throughout a solve and its backward pass. A mask drawn at each
    call would look like a huge error to the solver, and explode its step count.
    """

    def __init__(self, rate: float, shape: Shape) -> None:
        super().__init__()
        self._keep, self._shape = 1 - rate, shape
        self.mask: Tensor | None = None

    def redraw(self, batch: Tensor, generator: Generator | None) -> None:
        """A mask for the examples of `batch`, or none without a generator."""
        self.mask = None
        if generator is not None:
            mask = batch.new_empty(len(batch), *self._shape)
            self.mask = mask.bernoulli_(self._keep, generator=generator).div_(self._keep)

    def forward(self, values: Tensor) -> Tensor:
        return values if self.mask is None else values * self.mask
