"""One Tsit5 step in PyTorch operations, with its error estimate and dense output."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.solvers.control import per_sample
from bnode.solvers.span import Field
from bnode.solvers.tableau import TSIT5


class Step(NamedTuple):
    start: Tensor
    stop: Tensor
    before: Tensor
    after: Tensor
    slopes: tuple[Tensor, ...]
    error: Tensor

    def interpolate(self, samples: Tensor, elapsed: Tensor) -> Tensor:
        """The state of each of `samples` at the matching time within this step, to fourth order."""
        size = (self.stop - self.start)[samples]
        fraction = (elapsed - self.start[samples]) / size
        powers = fraction[:, None] ** torch.arange(1, len(TSIT5.dense[0]) + 1, device=size.device)
        state = self.before[samples]
        weights = (size[:, None] * (powers @ powers.new_tensor(TSIT5.dense).T)).to(state.dtype)
        for weight, slope in zip(weights.unbind(dim=1), self.slopes, strict=True):
            state = torch.addcmul(state, per_sample(weight, state), slope[samples])
        return state


def take_step(rate: Field, start: Tensor, stop: Tensor, state: Tensor, slope: Tensor) -> Step:
    """Steps each sample from its `start` to its `stop`, given the slope at the start."""
    size = stop - start
    scale = per_sample(size.to(state.dtype), state)
    slopes, stage = [slope], state
    for node, row in zip(TSIT5.nodes[1:], TSIT5.coupling[1:], strict=True):
        stage = torch.addcmul(state, scale, _mix(row, slopes))
        slopes.append(rate(stop if node == 1 else start + node * size, stage))
    with torch.no_grad():
        error = scale * _mix(TSIT5.error, slopes)
    return Step(start, stop, state, stage, tuple(slopes), error)


def _mix(weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    total = weights[0] * slopes[0]
    for weight, slope in zip(weights[1:], slopes[1:], strict=True):
        total = total.add(slope, alpha=weight)
    return total
