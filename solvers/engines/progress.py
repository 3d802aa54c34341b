"""The loop over trial steps that the engines in Python share."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bnode.solvers import control
from bnode.solvers.errors import Status
from bnode.solvers.problem import Problem
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field, equal_steps


class Progress:
    """How far each sample of a solve has come, and which step it tries next.

    Times are elapsed since the start, and shaped [batch]. A sample that has arrived is given steps
    of length zero until the others have too.
    """

    def __init__(self, problem: Problem, controller: control.Controller | None = None) -> None:
        y0, self._problem, self._length = problem.y0, problem, problem.span.length
        self._controller = controller or _controller_for(problem)
        self._elapsed = y0.new_zeros(len(y0), dtype=problem.span.time_type(y0))
        self._accepted = self._rejected = torch.zeros_like(self._elapsed, dtype=torch.int32)
        self.active = self._elapsed < self._length
        """Whether each sample has yet to arrive."""
        self.capturing = is_capturing(y0)
        """Whether nothing can be read back, so that all `max_steps` are taken and none fails."""

    def steps(self, rate: Field, slope: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The start and the stop of each step to try. Call `judge` before asking for the next."""
        end, options = self._elapsed + self._length, self._problem.options
        self._size = self._controller.first_size(rate, self._problem.y0, slope)
        for _ in range(options.max_steps):
            if options.max_step_size is not None:
                # The step that is stretched to the end has to keep to the limit too.
                self._size = self._size.clamp(max=options.max_step_size / control.STRETCH)
            short = self.active & (self._elapsed + control.STRETCH * self._size < end)
            self._stop = torch.where(short, self._elapsed + self._size, end)
            yield self._elapsed, self._stop
            if not self.capturing and not self.active.any():
                return
        if not self.capturing:
            sample = int(self.active.nonzero()[0])
            raise self._problem.failure(Status.STEP_LIMIT, sample, self._elapsed[sample])

    def judge(self, error: Tensor) -> Tensor:
        """Which samples' steps are accepted, given their errors in units of the tolerance."""
        accept, self._size = self._controller.judge(self._elapsed, self._stop, error)
        self._accepted = self._accepted + (self.active & accept)
        self._rejected = self._rejected + (self.active & ~accept)
        self._elapsed = torch.where(accept, self._stop, self._elapsed)
        self.active = self._elapsed < self._length
        if not self.capturing:
            stalled = self.active & (self._size < control.min_step(self._elapsed, self._length))
            if stalled.any():
                sample = int(stalled.nonzero()[0])
                status = Status.NON_FINITE if error[sample].isnan() else Status.STEP_UNDERFLOW
                raise self._problem.failure(status, sample, self._elapsed[sample])
        return accept

    def counts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's field calls, accepted steps and rejected steps."""
        options = self._problem.options
        calls = (options.rosenbrock or options.tableau).calls_per_step * (
            self._accepted + self._rejected
        )
        return 1 + self._controller.setup_calls + calls, self._accepted, self._rejected


def _controller_for(problem: Problem) -> control.Controller:
    length, options = problem.span.length, problem.options
    if options.step_size is None:
        return control.AdaptiveController(length, options.rtol, options.atol, options.order)
    return control.FixedController(length, equal_steps(length, options.step_size))
