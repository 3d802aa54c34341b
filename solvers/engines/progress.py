"""Where each sample of a solve is in time, and which step it tries next."""

from collections.abc import Iterator
from typing import NoReturn

import torch
from torch import Tensor

from bnode.solvers import control
from bnode.solvers.errors import Status, failure
from bnode.solvers.methods.tableau import TSIT5
from bnode.solvers.options import Options
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field, Span, equal_steps


class Pace:
    """A sample that has arrived is given steps of length zero until the others have too."""

    def __init__(
        self,
        field: Field,
        y0: Tensor,
        span: Span,
        options: Options,
        controller: control.Controller | None = None,
    ) -> None:
        self._field, self._y0, self._span, self._options = field, y0, span, options
        self._controller = controller or _controller_for(span, options)
        self._elapsed = y0.new_zeros(len(y0), dtype=span.time_type(y0))
        self._accepted = self._rejected = torch.zeros_like(self._elapsed, dtype=torch.int32)
        self.active = self._elapsed < span.length
        """The samples that have yet to arrive."""
        self.blind = is_capturing(y0)
        """Whether nothing can be read back, so that all `max_steps` are taken and none fails."""

    def steps(self, rate: Field, slope: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The start and the stop of each step to try. Call `judge` before asking for the next."""
        end = self._elapsed + self._span.length
        self._size = self._controller.first_size(rate, self._y0, slope)
        for _ in range(self._options.max_steps):
            if (longest := self._options.max_step_size) is not None:
                # The step that is stretched to the end has to keep to the limit too.
                self._size = self._size.clamp(max=longest / control.STRETCH)
            short = self.active & (self._elapsed + control.STRETCH * self._size < end)
            self._stop = torch.where(short, self._elapsed + self._size, end)
            yield self._elapsed, self._stop
            if not self.blind and not self.active.any():
                return
        if not self.blind:
            self._fail(Status.STEP_LIMIT, _first(self.active))

    def judge(self, error: Tensor) -> Tensor:
        """Which samples' steps are accepted, given their errors in units of the tolerance."""
        accept, self._size = self._controller.judge(self._elapsed, self._stop, error)
        self._accepted = self._accepted + (self.active & accept)
        self._rejected = self._rejected + (self.active & ~accept)
        self._elapsed = torch.where(accept, self._stop, self._elapsed)
        self.active = self._elapsed < self._span.length
        if not self.blind:
            stalled = self.active & (
                self._size < control.min_step(self._elapsed, self._span.length)
            )
            if stalled.any():
                finite = not error[sample := _first(stalled)].isnan()
                self._fail(Status.STEP_UNDERFLOW if finite else Status.NON_FINITE, sample)
        return accept

    def counts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's field calls, accepted steps and rejected steps."""
        calls = TSIT5.calls_per_step * (self._accepted + self._rejected)
        return 1 + self._controller.setup_calls + calls, self._accepted, self._rejected

    def _fail(self, status: Status, sample: int) -> NoReturn:
        time, limit = self._span.time_at(float(self._elapsed[sample])), self._options.max_steps
        raise failure(
            status, field=self._field, y0=self._y0, sample=sample, time=time, max_steps=limit
        )


def _controller_for(span: Span, options: Options) -> control.Controller:
    if options.step_size is None:
        return control.AdaptiveController(span.length, options.rtol, options.atol)
    return control.FixedController(span.length, equal_steps(span.length, options.step_size))


def _first(mask: Tensor) -> int:
    return int(mask.nonzero()[0])
