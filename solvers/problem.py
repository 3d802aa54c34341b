"""What an engine is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bnode.solvers.errors import SolverError, Status, failure
from bnode.solvers.layered import LayeredField
from bnode.solvers.options import TORCHDIFFEQ_ORDERS, Options
from bnode.solvers.runtime.cuda import SideStream
from bnode.solvers.span import Field, Span


@dataclass(frozen=True)
class Problem:
    """A batch of initial value problems, dy/dt = field(t, y), over one span with no stops in it."""

    field: Field
    """Takes t as [batch] and y as [batch, ...], and returns the slope in the shape of y."""
    y0: Tensor
    """The state at `span.start`, as [batch, ...] in float32 or float64."""
    span: Span
    options: Options
    side_stream: SideStream | None = None
    """A CUDA stream on which the engine may compute the gradients of the field's weights."""
    statuses: list[Tensor] | None = None
    """If given, an engine may append each sample's `Status` to it, as int32 [batch], rather than
    wait for the device and raise. The caller then checks them, and takes no gradient."""
    crowded: bool = False
    """Whether batches as large as a prediction's fill the device. The work for each sample then
    counts for more than the time that one takes."""

    def check(self) -> None:
        """Raises a ValueError if no engine can carry `y0` through `span`."""
        y0, length = self.y0, self.span.length
        if y0.ndim == 0 or y0.numel() == 0:
            raise ValueError(
                f"y0 must have shape [batch, ...] and hold values, not {list(y0.shape)}."
            )
        if y0.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"y0 must be float32 or float64, not {y0.dtype}: convert it first.")
        limits = torch.finfo(y0.dtype)
        if not limits.tiny / limits.eps**2 <= length <= limits.max:
            raise ValueError(
                f"A time span of {length:g} cannot be stepped through in {y0.dtype}: rescale time."
            )

    def missing_tableau(self) -> str | None:
        """Why the samples cannot each step on their own through a tableau, or None if they can.

        torchdiffeq's methods are also the way to solve a field that mixes samples. So they stay
        with torchdiffeq, unless the field is known not to or the options ask for another engine.
        """
        field, options = self.field, self.options
        is_free = options.engine == "auto" and not options.checkpoint
        apart = isinstance(field, LayeredField) and field.keeps_samples_apart
        if options.method in TORCHDIFFEQ_ORDERS and is_free and not apart:
            return f"{options.method} shares its steps on a field that may mix samples"
        return options.missing_tableau()

    def rate(self) -> Field:
        """The field as a function of the time elapsed since the start of the span.

        If backward is to call the field again, the result keeps the field's present weights. A
        `functional_call` around the solve has put the module's own weights back by then, which
        would silently give wrong or zero gradients.
        """
        field, options = self.field, self.options
        if isinstance(field, nn.Module) and (options.checkpoint or options.adjoint == "backsolve"):
            tensors = dict(field.named_parameters()) | dict(field.named_buffers())
            return self.span.in_elapsed_time(lambda t, y: functional_call(field, tensors, (t, y)))
        return self.span.in_elapsed_time(field)

    def failure(
        self, status: Status, sample: int | None, elapsed: Tensor, *, backward: bool = False
    ) -> SolverError:
        """The error to raise for a sample that stopped with `status` after the `elapsed` time."""
        return failure(
            status,
            field=self.field,
            y0=self.y0,
            sample=sample,
            time=self.span.time_at(float(elapsed)),
            max_steps=self.options.max_steps,
            backward=backward,
        )


class Outcome(NamedTuple):
    """An engine's answer to a `Problem`. The three counts are int32, shaped [batch]."""

    ys: Tensor
    """The state at each of the span's times after the first, as [time - 1, batch, ...]."""
    nfe: Tensor
    accepted_steps: Tensor
    rejected_steps: Tensor
