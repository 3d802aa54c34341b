"""The ways in which a solve fails, and the words for each."""

from enum import IntEnum

import torch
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


_ERRORS = {
    Status.STEP_LIMIT: StepLimitError,
    Status.STEP_UNDERFLOW: StepUnderflowError,
    Status.NON_FINITE: NonFiniteError,
}


def failure(
    status: Status,
    *,
    field: Field,
    y0: Tensor,
    sample: int | None,
    time: float,
    max_steps: int,
    backward: bool = False,
) -> SolverError:
    """The error for a failed solve. Bad weights or inputs are named before their symptoms.

    `backward` says that the forward solve succeeded, and the backsolve adjoint's then failed.
    """
    if bad_input := _bad_input(field, y0, sample):
        return NonFiniteError(bad_input, sample, time)
    cause = _backward_cause(status, max_steps) if backward else _cause(status, max_steps, y0.dtype)
    return _ERRORS[status](cause, sample, time)


def slope_failure(field: Field, state: Tensor, bad: Tensor, time: float) -> NonFiniteError:
    """The error for a call of the field whose result is not finite where `bad` is true."""
    sample = int(bad.nonzero()[0, 0])
    cause = _bad_input(field, state, sample) or (
        "the field returns NaN or infinite values here, for a state that is finite. Look in it "
        "for a division by zero, or a logarithm or root outside its domain."
    )
    return NonFiniteError(cause, sample, time)


def _bad_input(field: Field, y0: Tensor, sample: int | None) -> str | None:
    if isinstance(field, nn.Module):
        for name, weight in field.named_parameters():
            if not weight.isfinite().all():
                return (
                    f"the field's parameter {name} is not finite. Whatever updates the weights "
                    "has diverged: lower its step size."
                )
    if not (y0 if sample is None else y0[sample]).isfinite().all():
        return "the initial state is not finite. Check the inputs and the layers before this one."
    return None


def _cause(status: Status, max_steps: int, dtype: torch.dtype) -> str:
    if status is Status.STEP_LIMIT:
        return (
            f"it used all {max_steps} steps. The span is long, or the field is stiff or very fast: "
            "loosen rtol and atol, or raise max_steps. For a stiff field, `solve` has rodas5p."
        )
    if status is Status.STEP_UNDERFLOW:
        wider = " or solve in float64" if dtype != torch.float64 else ""
        return (
            f"the step size fell below what {dtype} resolves. The solution blows up here, or the "
            f"field jumps; if it should do neither, loosen rtol and atol{wider}."
        )
    return (
        "the state or its slope became NaN or infinite. The solution probably blows up or leaves "
        "the field's domain here: shorten the time span, bound the field, or take smaller steps."
    )


def _backward_cause(status: Status, max_steps: int) -> str:
    start = "the forward solve succeeded, but the backsolve adjoint's backward solve"
    if status is Status.STEP_LIMIT:
        return f"{start} used all {max_steps} steps: raise max_steps, or use the discrete adjoint."
    return (
        f"{start} blew up. A state that decays grows when it is solved backward: use the discrete "
        "adjoint. If that gives no finite gradient either, the field has no derivative here."
    )
