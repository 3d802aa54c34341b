"""torchdiffeq's methods and its backsolve adjoint, held to the same contract as Tsit5.

One difference remains: the whole batch shares its steps, sized for its hardest sample.
"""

from itertools import pairwise
from typing import Any, NoReturn

import torch
import torchdiffeq
from torch import Tensor, nn

from bnode.solvers import control
from bnode.solvers.errors import Status, failure
from bnode.solvers.options import Options
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span, equal_steps

ORDERS = {"bosh3": 3, "dopri5": 5, "dopri8": 8}


def solve(field: Field, y0: Tensor, span: Span, options: Options) -> Outcome:
    watch = _AdaptiveWatch if options.step_size is None else _Watch
    watched = watch(field, y0, span, options)
    times = torch.tensor([0, *span.interior, span.length], dtype=torch.float64, device=y0.device)
    settings = {"method": options.method, "rtol": options.rtol, "atol": options.atol}
    forward, backward = watched.solver_options(times)

    if options.adjoint == "discrete":
        ys = torchdiffeq.odeint(watched, y0, times, options=forward, **settings)
    elif isinstance(field, nn.Module):
        ys = torchdiffeq.odeint_adjoint(
            watched,
            y0,
            times,
            options=forward,
            adjoint_options=backward,
            adjoint_params=tuple(field.parameters()),
            **settings,
        )
    else:
        raise TypeError(
            "The backsolve adjoint finds the weights through the field's parameters(), and would "
            "give a plain function's weights no gradient: make the field an nn.Module."
        )
    if not ys.isfinite().all():
        watched.fail(Status.NON_FINITE, span.length)
    counts = (watched.calls, watched.attempts - watched.rejections, watched.rejections)
    return Outcome(ys, *(y0.new_full((len(y0),), count, dtype=torch.int32) for count in counts))


class _Watch:
    """The field as torchdiffeq calls it, with callbacks that count steps and name failures."""

    def __init__(self, field: Field, y0: Tensor, span: Span, options: Options) -> None:
        self._field, self._y0, self._span, self._options = field, y0, span, options
        self._rate = span.in_elapsed_time(field)
        self.calls = self.attempts = self.rejections = self._backward_attempts = 0

    def __call__(self, elapsed: Tensor, state: Tensor) -> Tensor:
        self.calls += 1
        return self._rate(elapsed.to(state.dtype).expand(len(state)), state)

    def solver_options(self, times: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        """torchdiffeq's options for the solve, and for the adjoint's backward solve."""
        return {"grid_constructor": self._grid}, {"grid_constructor": self._grid}

    def callback_step(self, elapsed: Tensor, state: Tensor, size: Tensor) -> None:
        self.attempts += 1
        self._check(self.attempts, elapsed, state, size)

    def callback_step_adjoint(
        self, elapsed: Tensor, parts: tuple[Tensor, ...], size: Tensor
    ) -> None:
        self._backward_attempts += 1
        state = torch.cat([part.flatten() for part in parts])
        self._check(self._backward_attempts, elapsed, state, size)

    def fail(self, status: Status, elapsed: float) -> NoReturn:
        raise failure(
            status,
            field=self._field,
            y0=self._y0,
            sample=None,
            time=self._span.time_at(elapsed),
            max_steps=self._options.max_steps,
        )

    def _check(self, attempts: int, elapsed: Tensor, state: Tensor, size: Tensor) -> None:
        # torchdiffeq turns the step size that follows a NaN error estimate into zero.
        if size == 0 or not state.isfinite().all():
            self.fail(Status.NON_FINITE, float(elapsed))
        if size < control.min_step(elapsed, self._span.length):
            self.fail(Status.STEP_UNDERFLOW, float(elapsed))
        if attempts > self._options.max_steps:
            self.fail(Status.STEP_LIMIT, float(elapsed))

    def _grid(self, _field: object, _y0: object, times: Tensor) -> Tensor:
        """Steps that land on every output, which torchdiffeq would interpolate only linearly."""
        grid = []
        for start, stop in pairwise(times.tolist()):
            count = equal_steps(abs(stop - start), self._options.step_size or self._span.length)
            grid += [start + (stop - start) * index / count for index in range(count)]
        return torch.cat([times.new_tensor(grid), times[-1:]])


class _AdaptiveWatch(_Watch):
    def solver_options(self, times: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        forward = {
            "first_step": self._first_size(),
            "step_t": times[-1:],
            "norm": lambda errors: control.rms(errors).max(),
        }
        return forward, {"step_t": times[:1]}

    def callback_reject_step(self, *_: Tensor) -> None:
        self.rejections += 1

    @torch.no_grad()
    def _first_size(self) -> float:
        """Chosen here because torchdiffeq's own choice lets gradient flow through it."""
        options, y0 = self._options, self._y0
        controller = control.AdaptiveController(
            self._span.length, options.rtol, options.atol, ORDERS[options.method]
        )
        self.calls += controller.setup_calls
        return float(controller.first_size(self._rate, y0, self(y0.new_zeros(()), y0)).min())
