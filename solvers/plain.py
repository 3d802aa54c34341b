"""Tsit5 in plain PyTorch: any field, any device, and the statement that the kernels follow.

The whole batch goes through the field together, but each sample has its own time and step size.
A sample that has finished takes steps of length zero until the others have too.

While a CUDA graph is being captured nothing can be read back, so the loop runs for exactly
`max_steps`. A sample that has not arrived by then comes out as NaN, as does the gradient after a
trial step that was not finite. The same call outside the graph gives the result or the error.
"""

import math
from functools import partial
from typing import NoReturn

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bnode.solvers import control
from bnode.solvers.capture import is_capturing
from bnode.solvers.errors import Status, failure
from bnode.solvers.options import Options
from bnode.solvers.pinning import pin_weights
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span, equal_steps
from bnode.solvers.step import Advance, Step, take_step
from bnode.solvers.tableau import TSIT5


def solve(
    field: Field, y0: Tensor, span: Span, options: Options, advance: Advance | None = None
) -> Outcome:
    """`advance` may stand in for `take_step`."""
    controller: control.Controller
    if options.step_size is None:
        controller = control.AdaptiveController(span.length, options.rtol, options.atol)
    else:
        count = equal_steps(span.length, options.step_size)
        controller = control.FixedController(span.length, count)
    return integrate(field, y0, span, options, controller, advance)


def integrate(
    field: Field,
    y0: Tensor,
    span: Span,
    options: Options,
    controller: control.Controller,
    advance: Advance | None = None,
) -> Outcome:
    def fail(status: Status, sample: int) -> NoReturn:
        time = span.time_at(float(elapsed[sample]))
        raise failure(
            status, field=field, y0=y0, sample=sample, time=time, max_steps=options.max_steps
        )

    rate = span.in_elapsed_time(pin_weights(field) if options.checkpoint else field)
    advance = advance or partial(take_step, rate)
    if options.checkpoint:
        advance = partial(checkpoint, advance, use_reentrant=False)

    elapsed = y0.new_zeros(len(y0))
    end = elapsed + span.length
    state, slope = y0, rate(elapsed, y0)
    size = controller.first_size(rate, state, slope)
    accepted = rejected = torch.zeros_like(elapsed, dtype=torch.int32)
    interior = _InteriorOutputs(span, y0)
    active, blind = elapsed < end, is_capturing(y0)

    for _ in range(options.max_steps):
        stop = torch.where(active & (elapsed + control.STRETCH * size < end), elapsed + size, end)
        step = advance(elapsed, stop, state, slope)
        error = control.error_norm(step.error, state, step.after, options.rtol, options.atol)
        accept, size = controller.judge(elapsed, stop, error)
        if not blind and step.after.requires_grad and error.isnan().any():
            # Masking is not enough: backward would multiply the discarded NaN by zero.
            step = advance(elapsed, torch.where(accept, stop, elapsed), state, slope)

        accepted, rejected = accepted + (active & accept), rejected + (active & ~accept)
        interior.collect(step, accept)
        elapsed = torch.where(accept, stop, elapsed)
        state = torch.where(control.per_sample(accept, state), step.after, state)
        slope = torch.where(control.per_sample(accept, state), step.slopes[-1], slope)

        active = elapsed < end
        if blind:
            continue
        if not active.any():
            break
        if (stalled := active & (size < control.min_step(elapsed, span.length))).any():
            sample = _first(stalled)
            fail(Status.NON_FINITE if error[sample].isnan() else Status.STEP_UNDERFLOW, sample)
    else:
        if not blind:
            fail(Status.STEP_LIMIT, _first(active))
        state = state.masked_fill(control.per_sample(active, state), math.nan)

    ys = torch.cat([y0[None], interior.states(), state[None]])
    nfe = 1 + controller.setup_calls + TSIT5.calls_per_step * (accepted + rejected)
    return Outcome(ys, nfe, accepted, rejected)


class _InteriorOutputs:
    """The outputs between the first and the last, interpolated as accepted steps pass them."""

    def __init__(self, span: Span, y0: Tensor) -> None:
        self._y0 = y0
        if span.interior and is_capturing(y0):
            raise ValueError("In a CUDA graph the torch engine takes only a start and an end time.")
        self._times = y0.new_tensor(span.interior)[:, None] if span.interior else y0.new_empty(0)
        self._pieces: list[tuple[Tensor, Tensor, Tensor]] = []

    def collect(self, step: Step, accept: Tensor) -> None:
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


def _first(mask: Tensor) -> int:
    return int(mask.nonzero()[0])
