"""The plain engine's solve with its steps compiled, as one operation for autograd.

Samples that have arrived are left out of a step, where the plain engine carries them along.
"""

from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.dense import DenseField
from bnode.solvers.engines.cpu import kernels
from bnode.solvers.engines.cpu.coverage import LEAKS
from bnode.solvers.engines.progress import Pace
from bnode.solvers.options import Options
from bnode.solvers.runtime.lanes import Floats, Integers, in_lanes, run, whole_lanes, widen
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Span


def solve_onward(field: DenseField, y0: Tensor, span: Span, options: Options) -> Outcome:
    """Its only output is the state at the span's end."""
    solve = _Solve(field, span, options, Pace(field, y0, span, options))
    slope = field(y0.new_full([len(y0)], span.start), y0)
    return Outcome(_Steps.apply(solve, y0, slope, *field.parameters()), *solve.pace.counts())


class _Taped(NamedTuple):
    """One step of the samples that were moving."""

    samples: Integers
    sizes: Floats
    accepted: kernels.Flags
    tape: Tensor


class _Solve:
    def __init__(self, field: DenseField, span: Span, options: Options, pace: Pace) -> None:
        self._field, self._span, self._options, self.pace = field, span, options, pace
        self._edges = np.array([*accumulate(map(whole_lanes, field.widths), initial=0)])
        self._leaks = np.array([LEAKS[name] for name in field.activations], np.float32)
        starts = zip(self._edges.tolist(), field.widths, strict=False)
        self._parts = [slice(at, at + width) for at, width in starts]
        self.wants_tape = torch.is_grad_enabled()

    def forward(self, front: Tensor, slope: Tensor, parameters: list[Tensor]) -> Iterator[_Taped]:
        weights = torch.cat([*map(_pack, parameters[::2], parameters[1::2])])
        layers = self._edges, weights, self._leaks
        rate, direction = self._span.in_elapsed_time(self._field), self._span.direction
        tolerance = slope.shape[1], float(self._options.rtol), float(self._options.atol)
        for start, stop in self.pace.steps(rate, direction * slope):
            for hook in self._field._forward_pre_hooks.values():
                hook(self._field, (start, front[:, self._parts[0]]))
            samples = np.flatnonzero(self.pace.active.numpy())
            sizes = direction * (stop - start).numpy()[samples]
            tape = front.new_empty(kernels.STAGES, len(samples), front.shape[1])
            errors = torch.zeros_like(start)
            run(kernels.step_forward, front, samples, sizes, tape, *layers, tolerance, errors)
            accepted = self.pace.judge(errors).numpy()[samples]
            run(kernels.advance, front, samples, accepted, tape[-1], self._edges)
            tape.numpy()[:, ~accepted] = 0  # Backward would multiply a discarded NaN by zero.
            yield _Taped(samples, sizes, accepted, tape)

    def backward(self, front: Tensor, steps: list[_Taped], weights: list[Tensor]) -> list[Tensor]:
        """Takes the front's gradient back to the start, and gives those of the parameters."""
        flipped = torch.cat([_pack(each.T, torch.zeros(each.shape[1])) for each in weights[::-1]])
        totals = [torch.zeros_like(each) for each in weights]
        sums = front.new_zeros(-(-len(front) // kernels.BLOCK), front.shape[1])
        for step in reversed(steps):
            deltas = torch.empty_like(step.tape)
            run(
                kernels.step_backward, front, *step, self._edges, flipped, self._leaks, deltas, sums
            )
            values, changes = step.tape[1:].flatten(0, 1), deltas[1:].flatten(0, 1)
            for total, (inputs, outputs) in zip(totals, pairwise(self._parts), strict=True):
                total.addmm_(changes[:, outputs].T, values[:, inputs])
        summed = sums.sum(dim=0)
        return [*chain(*zip(totals, (summed[part] for part in self._parts[1:]), strict=True))]

    def new_front(self, state: Tensor, slope: Tensor | float) -> Tensor:
        front = state.new_zeros(len(state), int(self._edges[-1]))
        front[:, self._parts[0]], front[:, self._parts[-1]] = state, slope
        return front

    def state_and_slope(self, front: Tensor) -> tuple[Tensor, Tensor]:
        return front[:, self._parts[0]], front[:, self._parts[-1]]


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solve: _Solve, y0: Tensor, slope: Tensor, *parameters: Tensor) -> Tensor:
        front = solve.new_front(y0, slope)
        steps = [step for step in solve.forward(front, slope, [*parameters]) if solve.wants_tape]
        ctx.solve, ctx.steps = solve, steps
        ctx.save_for_backward(*parameters[::2])
        return solve.state_and_slope(front)[0][None].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        front = ctx.solve.new_front(gradient[0], 0.0)
        totals = ctx.solve.backward(front, ctx.steps, list(ctx.saved_tensors))
        return None, *ctx.solve.state_and_slope(front), *totals


def _pack(weight: Tensor, bias: Tensor) -> Tensor:
    return in_lanes(torch.cat([bias[None], widen(weight).T]))
