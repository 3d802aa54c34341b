"""torchdiffeq's methods and its backsolve adjoint, held to the other engines' contract.

One difference remains: the whole batch shares its steps, sized for its hardest sample.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bnode.solvers import control
from bnode.solvers.errors import Status
from bnode.solvers.options import TORCHDIFFEQ_ORDERS
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.span import equal_steps

# The other methods interpolate far less accurately than they step, so they stop at every output.
INTERPOLATING_METHODS = ("dopri5",)


class TorchdiffeqEngine:
    """Runs torchdiffeq's own methods on any field, on any device."""

    name, is_compiled = "torchdiffeq", False

    def unsupported_reason(self, problem: Problem) -> str | None:
        return (
            None if problem.options.method in TORCHDIFFEQ_ORDERS else "torchdiffeq takes no tableau"
        )

    def solve(self, problem: Problem) -> Outcome:
        y0, span, options = problem.y0, problem.span, problem.options
        field = (_AdaptiveField if options.step_size is None else _MonitoredField)(problem)
        # Distinct times can round to one elapsed time, and torchdiffeq takes no repeats.
        elapsed = y0.new_tensor([0, *span.interior, span.length], dtype=torch.float64)
        times, positions = elapsed.unique(return_inverse=True)
        segments = [times] if options.method in INTERPOLATING_METHODS else times.unfold(0, 2, 1)

        # torchdiffeq rounds the time to the state's type, so an exact time needs a float64 state.
        ys = [y0[None].to(span.time_type(y0))]
        for segment in segments:
            ys.append(field.integrate(ys[-1][-1], segment))

        counts = (field.calls, field.attempts - field.rejections, field.rejections)
        per_sample = (y0.new_full((len(y0),), count, dtype=torch.int32) for count in counts)
        return Outcome(torch.cat(ys)[positions[1:]].to(y0.dtype), *per_sample)


class _MonitoredField:
    """The field as torchdiffeq calls it, with callbacks that count steps and name failures."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._options, self._rate = problem, problem.options, problem.rate()
        self._dtype, self._length = problem.y0.dtype, problem.span.length
        self.calls = self.attempts = self.rejections = self._backward_attempts = 0
        self._hardest_sample: int | None = None
        if problem.options.adjoint == "backsolve" and not isinstance(problem.field, nn.Module):
            raise TypeError(
                "The backsolve adjoint finds the weights through the field's parameters(), and "
                "would give a plain function's weights no gradient: make the field an nn.Module."
            )

    def integrate(self, state: Tensor, times: Tensor) -> Tensor:
        """From `state` at the first of `times`, the state at each of the later ones."""
        import torchdiffeq  # Not at the top: it loads much of SciPy, and few solves need it.

        field, options, odeint = self._problem.field, self._options, torchdiffeq.odeint
        forward, backward = self.solver_options(times)
        if options.adjoint == "backsolve" and isinstance(field, nn.Module):
            adjoint = {"adjoint_options": backward, "adjoint_params": tuple(field.parameters())}
            odeint = partial(torchdiffeq.odeint_adjoint, **adjoint)
        settings = {"method": options.method, "rtol": options.rtol, "atol": options.atol}
        ys: Tensor = odeint(self, state, times, options=forward, **settings)[1:]
        self._check_finite(times[-1], ys.transpose(0, 1).to(self._dtype))
        return ys

    def __call__(self, elapsed: Tensor, state: Tensor) -> Tensor:
        self.calls += 1
        # The backsolve adjoint would differentiate by time too, which for √t is infinite at 0.
        elapsed = elapsed.detach().expand(len(state))
        return self._rate(elapsed, state.to(self._dtype)).to(state.dtype)

    def solver_options(self, times: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        """torchdiffeq's options for one segment, and for the adjoint's backward solve of it."""
        return {"grid_constructor": self._grid}, {"grid_constructor": self._grid}

    def callback_step(self, elapsed: Tensor, state: Tensor, size: Tensor) -> None:
        self.attempts += 1
        self._check_finite(elapsed, state)
        if self.attempts > self._options.max_steps:
            raise self._problem.failure(Status.STEP_LIMIT, self._hardest_sample, elapsed)

    def callback_step_adjoint(
        self, elapsed: Tensor, parts: tuple[Tensor, ...], size: Tensor
    ) -> None:
        self._backward_attempts += 1
        # torchdiffeq turns the step size that follows a NaN error estimate into zero.
        if size == 0 or not all(part.isfinite().all() for part in parts):
            raise self._problem.failure(Status.NON_FINITE, None, elapsed, backward=True)
        if self._options.step_size is None and size < control.min_step(elapsed, self._length):
            raise self._problem.failure(Status.STEP_UNDERFLOW, None, elapsed, backward=True)
        if self._backward_attempts > self._options.max_steps:
            raise self._problem.failure(Status.STEP_LIMIT, None, elapsed, backward=True)

    def _check_finite(self, elapsed: Tensor, states: Tensor) -> None:
        if not (finite := states.isfinite()).all():
            raise self._problem.failure(Status.NON_FINITE, int((~finite).nonzero()[0, 0]), elapsed)

    def _grid(self, _field: object, _y0: object, times: Tensor) -> Tensor:
        start, stop = times.tolist()
        count = equal_steps(abs(stop - start), self._options.step_size or self._length)
        starts = [start + (stop - start) * index / count for index in range(count)]
        return times.new_tensor([*starts, stop])


class _AdaptiveField(_MonitoredField):
    """Also gives torchdiffeq its first step and its error norm, and counts rejected steps."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._size = self._first_size()
        self._error_was_nan = False

    def solver_options(self, times: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        limit = {"max_step": self._options.max_step_size or math.inf}
        forward = {"first_step": self._size, "step_t": times[-1:], "norm": self._norm}
        return forward | limit, {"step_t": times[:1]} | limit

    def callback_step(self, elapsed: Tensor, state: Tensor, size: Tensor) -> None:
        super().callback_step(elapsed, state, size)
        self._size = float(size)
        # torchdiffeq keeps time in float64, but the field sees it in the state's type.
        if size < control.min_step(elapsed.to(state.dtype), self._length):
            status = Status.NON_FINITE if self._error_was_nan else Status.STEP_UNDERFLOW
            raise self._problem.failure(status, self._hardest_sample, elapsed)

    def callback_reject_step(self, *_: Tensor) -> None:
        self.rejections += 1

    def _norm(self, errors: Tensor) -> Tensor:
        """The hardest sample's error, with NaN as ∞ so that torchdiffeq retries the step."""
        error, sample = control.rms(errors.detach()).max(dim=0)
        self._hardest_sample, self._error_was_nan = int(sample), bool(error.isnan())
        return error.nan_to_num(nan=math.inf, posinf=math.inf)

    @torch.no_grad()
    def _first_size(self) -> float:
        """The first step's size. torchdiffeq's own choice would let gradient flow through it."""
        options, y0 = self._options, self._problem.y0
        controller = control.AdaptiveController(
            self._length, options.rtol, options.atol, options.order
        )
        self.calls += controller.setup_calls
        return float(controller.first_size(self._rate, y0, self(y0.new_zeros(()), y0)).min())
