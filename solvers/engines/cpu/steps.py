"""The plain engine's solve with its steps compiled, as one operation for autograd.

Samples that have arrived are left out of a step, where the plain engine carries them along.
kernels.py describes the rows, the tape and the other arrays.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.dense import DenseField
from bnode.solvers.engines.cpu import NEGATIVE_SLOPES, kernels
from bnode.solvers.engines.progress import Progress
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.lanes import Floats, Integers, in_lanes, run, whole_lanes, widen

_as_record = cache(Tableau.as_record)


def solve(problem: Problem) -> Outcome:
    """Solves a problem that `NumbaEngine` supports."""
    stepper, y0 = _Stepper(problem), problem.y0
    slope = stepper.field(y0.new_full([len(y0)], problem.span.start), y0)
    ys = _Solve.apply(stepper, y0, slope, *stepper.field.parameters())
    return Outcome(ys, *stepper.progress.counts())


class _TapedStep(NamedTuple):
    """One trial step of the samples that had yet to arrive."""

    samples: Integers
    sizes: Floats
    accepted: kernels.Flags
    tape: Tensor


class _Stepper:
    def __init__(self, problem: Problem) -> None:
        self.field = field = cast(DenseField, problem.field)
        self._problem, self.progress = problem, Progress(problem)
        self._tableau = _as_record(problem.options.tableau, np.float32)
        self._edges = np.array([*accumulate(map(whole_lanes, field.widths), initial=0)])
        self._leaks = np.array([NEGATIVE_SLOPES[name] for name in field.activations], np.float32)
        starts = zip(self._edges.tolist(), field.widths, strict=False)
        self._parts = [slice(at, at + width) for at, width in starts]
        self.wants_tape = torch.is_grad_enabled()

    def forward(self, current: Tensor, slope: Tensor, *parameters: Tensor) -> Iterator[_TapedStep]:
        """Steps the `current` rows to the end of the span, in place."""
        weights = torch.cat([*map(_pack, parameters[::2], parameters[1::2])])
        model = kernels.Packed(self._tableau, self._edges, self._leaks, weights.numpy())
        options, direction = self._problem.options, self._problem.span.direction
        tolerance = slope.shape[1], float(options.rtol), float(options.atol)
        for start, stop in self.progress.steps(self._problem.rate(), direction * slope):
            # A job stops a long solve from such a hook.
            for hook in self.field._forward_pre_hooks.values():
                hook(self.field, (start, current[:, self._parts[0]]))
            samples = np.flatnonzero(self.progress.active.numpy())
            sizes = direction * (stop - start).numpy()[samples]
            tape = current.new_empty(options.tableau.stages, len(samples), current.shape[1])
            errors = torch.zeros_like(start)
            run(kernels.step_forward, current, samples, sizes, tape, model, tolerance, errors)
            accepted = self.progress.judge(errors).numpy()[samples]
            run(kernels.advance, current, samples, accepted, tape[-1], self._edges)
            tape.numpy()[:, ~accepted] = 0  # Backward would multiply a discarded NaN by zero.
            yield _TapedStep(samples, sizes, accepted, tape)

    def backward(self, current: Tensor, steps: list[_TapedStep], *weights: Tensor) -> list[Tensor]:
        """Takes the gradients in `current` back to the start, and gives the parameters'."""
        flipped = torch.cat([_pack(each.T, torch.zeros(each.shape[1])) for each in weights[::-1]])
        model = kernels.Packed(self._tableau, self._edges, self._leaks, flipped.numpy())
        grad_weights = [torch.zeros_like(each) for each in weights]
        sums = current.new_zeros(-(-len(current) // kernels.BLOCK), current.shape[1])
        for step in reversed(steps):
            deltas = torch.empty_like(step.tape)
            run(kernels.step_backward, current, *step, model, deltas, sums)
            values, changes = step.tape[1:].flatten(0, 1), deltas[1:].flatten(0, 1)
            for total, (inputs, outputs) in zip(grad_weights, pairwise(self._parts), strict=True):
                total.addmm_(changes[:, outputs].T, values[:, inputs])
        summed = sums.sum(dim=0)
        grad_biases = (summed[part] for part in self._parts[1:])
        return [*chain(*zip(grad_weights, grad_biases, strict=True))]

    def new_rows(self, state: Tensor, slope: Tensor | float) -> Tensor:
        rows = state.new_zeros(len(state), int(self._edges[-1]))
        rows[:, self._parts[0]], rows[:, self._parts[-1]] = state, slope
        return rows

    def state_and_slope(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return rows[:, self._parts[0]], rows[:, self._parts[-1]]


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stepper: _Stepper, y0: Tensor, slope: Tensor, *weights: Tensor) -> Tensor:
        current = stepper.new_rows(y0, slope)
        steps = [step for step in stepper.forward(current, slope, *weights) if stepper.wants_tape]
        ctx.stepper, ctx.steps = stepper, steps
        ctx.save_for_backward(*weights[::2])
        state, _ = stepper.state_and_slope(current)
        return state[None].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_ys: Tensor) -> tuple[Tensor | None, ...]:
        current = ctx.stepper.new_rows(grad_ys[0], 0.0)
        grad_parameters = ctx.stepper.backward(current, ctx.steps, *ctx.saved_tensors)
        return None, *ctx.stepper.state_and_slope(current), *grad_parameters


def _pack(weight: Tensor, bias: Tensor) -> Tensor:
    return in_lanes(torch.cat([bias[None], widen(weight).T]))
