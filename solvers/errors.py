"""The ways in which a solve fails, and the words for each."""

from enum import IntEnum

from torch import Tensor, nn

from bnode.solvers.span import Field


class Status(IntEnum):
    """How one sample's solve ended. The CUDA kernels report these numbers."""

    SOLVED = 0
    STEP_LIMIT = 1
    STEP_UNDERFLOW = 2
    NON_FINITE = 3


class SolverError(RuntimeError):
    """A solve that could not reach its end."""

    def __init__(self, cause: str, sample: int | None = None, time: float = 0.0) -> None:
        super().__init__(cause)
        self.cause = cause
        self.sample = sample
        """A sample that failed; None in the backsolve adjoint, whose state spans the batch."""
        self.time = time
        """The time that the solve had reached."""
        self.layer: str | None = None
        """Set by a model, to say which of its ODE blocks was solving."""

    def __str__(self) -> str:
        layer = "" if self.layer is None else f" in {self.layer}"
        sample = "" if self.sample is None else f" for sample {self.sample}"
        return f"The ODE solve{layer} failed{sample} at t = {self.time:.6g}: {self.cause}"


class StepLimitError(SolverError):
    """The solve used up `max_steps`."""


class StepUnderflowError(SolverError):
    """The step size fell below what the floating-point type can resolve."""


class NonFiniteError(SolverError):
    """The state, the field's weights or its output held NaN or infinity."""


def failure(
    status: Status, *, field: Field, y0: Tensor, sample: int | None, time: float, max_steps: int
) -> SolverError:
    """The error for a failed solve. Bad weights or inputs are named before their symptoms."""
    if isinstance(field, nn.Module):
        for name, weight in field.named_parameters():
            if not weight.isfinite().all():
                cause = (
                    f"the field's parameter {name} is not finite. Whatever updates the weights "
                    "has diverged: lower its step size."
                )
                return NonFiniteError(cause, sample, time)
    if not (y0 if sample is None else y0[sample]).isfinite().all():
        cause = "the initial state is not finite. Check the inputs and the layers before this one."
        return NonFiniteError(cause, sample, time)
    if status is Status.STEP_LIMIT:
        cause = (
            f"it used all {max_steps} steps. The field is probably stiff or very fast: "
            "loosen rtol and atol, or raise max_steps."
        )
        return StepLimitError(cause, sample, time)
    if status is Status.STEP_UNDERFLOW:
        cause = (
            f"the step size fell below what {y0.dtype} resolves. The solution probably blows up "
            "here; if it should not, loosen rtol and atol or solve in float64."
        )
        return StepUnderflowError(cause, sample, time)
    cause = (
        "the state or its slope became NaN or infinite. The solution probably blows up or leaves "
        "the field's domain here: shorten the time span, bound the field, or take smaller steps."
    )
    return NonFiniteError(cause, sample, time)
