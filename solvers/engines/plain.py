"""Tsit5 in plain PyTorch: any field, any device, and the statement that the kernels follow.

The whole batch goes through the field together, but each sample has its own time and step size.

While a CUDA graph is being captured nothing can be read back, so the loop runs for exactly
`max_steps`. A sample that has not arrived by then comes out as NaN, as does the gradient after a
trial step that was not finite. The same call outside the graph gives the result or the error.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bnode.solvers import control
from bnode.solvers.control import per_sample
from bnode.solvers.engines.progress import Pace
from bnode.solvers.methods.tableau import TSIT5
from bnode.solvers.options import Options
from bnode.solvers.pinning import pin_weights
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span


def solve(
    field: Field,
    y0: Tensor,
    span: Span,
    options: Options,
    controller: control.Controller | None = None,
) -> Outcome:
    """`controller` stands in for the one that the options ask for."""
    rate = span.in_elapsed_time(pin_weights(field) if options.checkpoint else field)
    advance = partial(take_step, rate)
    if options.checkpoint:
        advance = partial(checkpoint, advance, use_reentrant=False)

    pace, interior = Pace(field, y0, span, options, controller), _InteriorOutputs(span, y0)
    state, slope = y0, rate(y0.new_zeros(len(y0)), y0)
    for start, stop in pace.steps(rate, slope):
        step = advance(start, stop, state, slope)
        error = control.error_norm(step.error, state, step.after, options.rtol, options.atol)
        accept = pace.judge(error)
        if not pace.blind and step.after.requires_grad and error.isnan().any():
            # Masking is not enough: backward would multiply the discarded NaN by zero.
            step = advance(start, torch.where(accept, stop, start), state, slope)
        interior.collect(step, accept)
        state = torch.where(control.per_sample(accept, state), step.after, state)
        slope = torch.where(control.per_sample(accept, state), step.slopes[-1], slope)

    if pace.blind:
        state = state.masked_fill(control.per_sample(pace.active, state), math.nan)
    return Outcome(torch.cat([y0[None], interior.states(), state[None]]), *pace.counts())


class _InteriorOutputs:
    """The outputs between the first and the last, interpolated as accepted steps pass them."""

    def __init__(self, span: Span, y0: Tensor) -> None:
        self._y0 = y0
        if span.interior and is_capturing(y0):
            raise ValueError("In a CUDA graph the torch engine takes only a start and an end time.")
        self._times = y0.new_empty(0)
        if span.interior:
            self._times = y0.new_tensor(span.interior, dtype=span.time_type(y0))[:, None]
        self._pieces: list[tuple[Tensor, Tensor, Tensor]] = []

    def collect(self, step: "Step", accept: Tensor) -> None:
        if len(self._times):
            passed = accept & (step.start < self._times) & (self._times <= step.stop)
            outputs, samples = passed.nonzero(as_tuple=True)
            states = step.interpolate(samples, self._times[outputs, 0])
            self._pieces.append((outputs, samples, states))

    def states(self) -> Tensor:
        initial = self._y0.expand(len(self._times), *self._y0.shape)
        if not self._pieces:
            return initial
        outputs, samples, states = map(torch.cat, zip(*self._pieces, strict=True))
        return initial.index_put((outputs, samples), states)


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
