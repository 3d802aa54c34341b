"""Explicit Runge-Kutta steps in plain PyTorch: the statement that the kernels are tested against.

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

from bnode.solvers.control import Controller, error_norm, per_sample
from bnode.solvers.engines.progress import Progress
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field


class PlainEngine:
    """Runs any tableau on any field, on any device."""

    name, is_compiled = "torch", False

    def unsupported_reason(self, problem: Problem) -> str | None:
        return problem.missing_tableau()

    def solve(self, problem: Problem, controller: Controller | None = None) -> Outcome:
        """Solves `problem`, with `controller` in place of the one that its options ask for."""
        y0, options, rate = problem.y0, problem.options, problem.rate()
        advance = partial(take_step, options.tableau, rate)
        if options.checkpoint:
            advance = partial(checkpoint, advance, use_reentrant=False)

        progress, interior = Progress(problem, controller), _InteriorOutputs(problem)
        state, slope = y0, rate(y0.new_zeros(len(y0)), y0)
        for start, stop in progress.steps(rate, slope):
            step = advance(start, stop, state, slope)
            error = error_norm(step.error, state, step.after, options.rtol, options.atol)
            accept = progress.judge(error)
            if not progress.capturing and step.after.requires_grad and error.isnan().any():
                # Masking is not enough: backward would multiply the discarded NaN by zero.
                step = advance(start, torch.where(accept, stop, start), state, slope)
            interior.collect(step, accept)
            state = torch.where(per_sample(accept, state), step.after, state)
            slope = torch.where(per_sample(accept, state), step.slopes[-1], slope)

        if progress.capturing:
            state = state.masked_fill(per_sample(progress.active, state), math.nan)
        return Outcome(torch.cat([interior.states(), state[None]]), *progress.counts())


class Step(NamedTuple):
    """One trial step of every sample. Its two times are [batch], and the rest are [batch, ...]."""

    start: Tensor
    stop: Tensor
    before: Tensor
    after: Tensor
    slopes: tuple[Tensor, ...]
    error: Tensor

    def interpolate(self, tableau: Tableau, samples: Tensor, elapsed: Tensor) -> Tensor:
        """The dense output: the state of each of `samples` at its `elapsed` time in this step."""
        size = (self.stop - self.start)[samples]
        fraction = (elapsed - self.start[samples]) / size
        powers = fraction[:, None] ** torch.arange(1, len(tableau.dense[0]) + 1, device=size.device)
        state = self.before[samples]
        weights = (size[:, None] * (powers @ powers.new_tensor(tableau.dense).T)).to(state.dtype)
        for weight, slope in zip(weights.unbind(dim=1), self.slopes, strict=True):
            state = torch.addcmul(state, per_sample(weight, state), slope[samples])
        return state


def take_step(
    tableau: Tableau, rate: Field, start: Tensor, stop: Tensor, state: Tensor, slope: Tensor
) -> Step:
    """Steps each sample from its `start` to its `stop`, given the slope at the start."""
    size = stop - start
    scale = per_sample(size.to(state.dtype), state)
    slopes, stage = [slope], state
    for node, row in zip(tableau.nodes[1:], tableau.coupling[1:], strict=True):
        stage = torch.addcmul(state, scale, _weighted_sum(row, slopes))
        slopes.append(rate(stop if node == 1 else start + node * size, stage))
    with torch.no_grad():
        error = scale * _weighted_sum(tableau.error, slopes)
    return Step(start, stop, state, stage, tuple(slopes), error)


def _weighted_sum(weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    total = weights[0] * slopes[0]
    for weight, slope in zip(weights[1:], slopes[1:], strict=True):
        total = total.add(slope, alpha=weight)
    return total


class _InteriorOutputs:
    """The outputs between the first and the last, interpolated as accepted steps pass them."""

    def __init__(self, problem: Problem) -> None:
        y0, span = problem.y0, problem.span
        if span.interior and is_capturing(y0):
            raise ValueError("In a CUDA graph the torch engine takes only a start and an end time.")
        self._y0, self._tableau, self._times = y0, problem.options.tableau, y0.new_empty(0)
        if span.interior:
            self._times = y0.new_tensor(span.interior, dtype=span.time_type(y0))[:, None]
        self._pieces: list[tuple[Tensor, Tensor, Tensor]] = []

    def collect(self, step: Step, accept: Tensor) -> None:
        if len(self._times):
            passed = accept & (step.start < self._times) & (self._times <= step.stop)
            outputs, samples = passed.nonzero(as_tuple=True)
            states = step.interpolate(self._tableau, samples, self._times[outputs, 0])
            self._pieces.append((outputs, samples, states))

    def states(self) -> Tensor:
        initial = self._y0.expand(len(self._times), *self._y0.shape)
        if not self._pieces:
            return initial
        outputs, samples, states = map(torch.cat, zip(*self._pieces, strict=True))
        return initial.index_put((outputs, samples), states)
