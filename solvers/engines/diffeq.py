"""torchdiffeq's methods and its backsolve adjoint, held to the same contract as Tsit5.

One difference remains: the whole batch shares its steps, sized for its hardest sample.
"""

import math
from functools import partial
from typing import Any, NoReturn

import torch
import torchdiffeq
from torch import Tensor, nn

from bnode.solvers import control
from bnode.solvers.errors import Status, failure
from bnode.solvers.options import Options
from bnode.solvers.pinning import pin_weights
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span, equal_steps

ORDERS = {"bosh3": 3, "dopri5": 5, "dopri8": 8}
# The others' interpolants are far less accurate than their steps, so they stop at every output.
INTERPOLATING_METHODS = ("dopri5",)


def solve(field: Field, y0: Tensor, span: Span, options: Options) -> Outcome:
    if options.adjoint == "backsolve" and not isinstance(field, nn.Module):
        raise TypeError(
            "The backsolve adjoint finds the weights through the field's parameters(), and would "
            "give a plain function's weights no gradient: make the field an nn.Module."
        )
    watched = (_AdaptiveWatch if options.step_size is None else _Watch)(field, y0, span, options)
    # Distinct times can round to one elapsed time, and torchdiffeq takes no repeats.
    elapsed = torch.tensor([0, *span.interior, span.length], dtype=torch.float64, device=y0.device)
    times, positions = elapsed.unique(return_inverse=True)
    legs = [times] if options.method in INTERPOLATING_METHODS else times.unfold(0, 2, 1)

    # torchdiffeq rounds the field's time to the state's type, so an exact one needs a wide state.
    ys = [y0[None].to(span.time_type(y0))]
    for leg in legs:
        forward, backward = watched.solver_options(leg)
        odeint = torchdiffeq.odeint
        if options.adjoint == "backsolve" and isinstance(field, nn.Module):
            weights = tuple(field.parameters())
            odeint = partial(
                torchdiffeq.odeint_adjoint, adjoint_options=backward, adjoint_params=weights
            )
        settings = {"method": options.method, "rtol": options.rtol, "atol": options.atol}
        ys.append(odeint(watched, ys[-1][-1], leg, options=forward, **settings)[1:])
        watched.check_finite(leg[-1], ys[-1].transpose(0, 1).to(y0.dtype))

    counts = (watched.calls, watched.attempts - watched.rejections, watched.rejections)
    per_sample = (y0.new_full((len(y0),), count, dtype=torch.int32) for count in counts)
    return Outcome(torch.cat(ys)[positions].to(y0.dtype), *per_sample)


class _Watch:
    """The field as torchdiffeq calls it, with callbacks that count steps and name failures."""

    def __init__(self, field: Field, y0: Tensor, span: Span, options: Options) -> None:
        self._field, self._y0, self._span, self._options = field, y0, span, options
        called_in_backward = options.adjoint == "backsolve"
        self._rate = span.in_elapsed_time(pin_weights(field) if called_in_backward else field)
        self.calls = self.attempts = self.rejections = self._backward_attempts = 0
        self._hardest_sample: int | None = None

    def __call__(self, elapsed: Tensor, state: Tensor) -> Tensor:
        self.calls += 1
        # The backsolve adjoint would differentiate by time too, which for √t is infinite at 0.
        elapsed = elapsed.detach().expand(len(state))
        return self._rate(elapsed, state.to(self._y0.dtype)).to(state.dtype)

    def solver_options(self, times: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        """torchdiffeq's options for one leg, and for the adjoint's backward solve of it."""
        return {"grid_constructor": self._grid}, {"grid_constructor": self._grid}

    def callback_step(self, elapsed: Tensor, state: Tensor, size: Tensor) -> None:
        self.attempts += 1
        self.check_finite(elapsed, state)
        if self.attempts > self._options.max_steps:
            self._fail(Status.STEP_LIMIT, elapsed, self._hardest_sample)

    def callback_step_adjoint(
        self, elapsed: Tensor, parts: tuple[Tensor, ...], size: Tensor
    ) -> None:
        self._backward_attempts += 1
        # torchdiffeq turns the step size that follows a NaN error estimate into zero.
        if size == 0 or not all(part.isfinite().all() for part in parts):
            self._fail(Status.NON_FINITE, elapsed, backward=True)
        if self._options.step_size is None and size < control.min_step(elapsed, self._span.length):
            self._fail(Status.STEP_UNDERFLOW, elapsed, backward=True)
        if self._backward_attempts > self._options.max_steps:
            self._fail(Status.STEP_LIMIT, elapsed, backward=True)

    def check_finite(self, elapsed: Tensor, states: Tensor) -> None:
        if not (finite := states.isfinite()).all():
            self._fail(Status.NON_FINITE, elapsed, int((~finite).nonzero()[0, 0]))

    def _fail(
        self, status: Status, elapsed: Tensor, sample: int | None = None, backward: bool = False
    ) -> NoReturn:
        raise failure(
            status,
            field=self._field,
            y0=self._y0,
            sample=sample,
            time=self._span.time_at(float(elapsed)),
            max_steps=self._options.max_steps,
            backward=backward,
        )

    def _grid(self, _field: object, _y0: object, times: Tensor) -> Tensor:
        start, stop = times.tolist()
        count = equal_steps(abs(stop - start), self._options.step_size or self._span.length)
        starts = [start + (stop - start) * index / count for index in range(count)]
        return times.new_tensor([*starts, stop])


class _AdaptiveWatch(_Watch):
    def __init__(self, field: Field, y0: Tensor, span: Span, options: Options) -> None:
        super().__init__(field, y0, span, options)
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
        if size < control.min_step(elapsed.to(state.dtype), self._span.length):
            status = Status.NON_FINITE if self._error_was_nan else Status.STEP_UNDERFLOW
            self._fail(status, elapsed, self._hardest_sample)

    def callback_reject_step(self, *_: Tensor) -> None:
        self.rejections += 1

    def _norm(self, errors: Tensor) -> Tensor:
        """The hardest sample's error. As ∞, a NaN has the step retried and not the solve ended."""
        error, sample = control.rms(errors.detach()).max(dim=0)
        self._hardest_sample, self._error_was_nan = int(sample), bool(error.isnan())
        return error.nan_to_num(nan=math.inf, posinf=math.inf)

    @torch.no_grad()
    def _first_size(self) -> float:
        """Chosen here because torchdiffeq's own choice lets gradient flow through it."""
        options, y0 = self._options, self._y0
        controller = control.AdaptiveController(
            self._span.length, options.rtol, options.atol, ORDERS[options.method]
        )
        self.calls += controller.setup_calls
        return float(controller.first_size(self._rate, y0, self(y0.new_zeros(()), y0)).min())
