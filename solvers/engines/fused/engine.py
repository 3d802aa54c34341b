"""The fused engine as autograd sees it: when it applies, and how its tape grows."""

from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.dense import DenseField, is_plain_dense
from bnode.solvers.engines.fused import plan as limits
from bnode.solvers.engines.fused.launches import Launcher, Record
from bnode.solvers.engines.fused.plan import plan_field
from bnode.solvers.errors import Status
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.cuda import device_unsupported_reason, max_shared_bytes
from bnode.solvers.span import Field

FIRST_TAPE_STEPS = 8

# The tape length that each field has needed so far, so that only its first long solve is redone.
_tape_steps: WeakKeyDictionary[Field, int] = WeakKeyDictionary()


class FusedEngine:
    """Runs a whole solve of a small dense field in one CUDA kernel, and its adjoint in another."""

    name, is_compiled = "fused", True

    def unsupported_reason(self, problem: Problem) -> str | None:
        field, options = problem.field, problem.options
        if reason := options.missing_tableau() or limits.unsupported_reason(options.tableau):
            return reason
        if type(field) is not DenseField:
            return "the fused kernels cover dense fields only"
        if (depth := len(field)) > limits.MAX_LAYERS:
            return f"the field has {depth} layers and the fused kernels cover {limits.MAX_LAYERS}"
        if (width := max(field.widths)) > limits.MAX_WIDTH:
            return f"the field is {width} wide and the fused kernels cover {limits.MAX_WIDTH}"
        if _is_altered(field):
            return (
                "the field's layers were replaced or have hooks, which the fused kernels would skip"
            )
        if options.checkpoint:
            return "checkpointing was asked for"
        if options.max_step_size is not None:
            return "the fused kernels cannot keep to a max_step_size"
        y0 = problem.y0
        return field.unsupported_state_reason(y0) or device_unsupported_reason(y0.device)

    def solve(self, problem: Problem) -> Outcome:
        """Solves `problem`, and again with a longer tape if the first was too short.

        While a CUDA graph is being captured nothing can be read back. A sample that then fails or
        outgrows the tape comes out as NaN; the same call outside the graph raises the error or
        lengthens the tape, after which the graph can be captured anew.
        """
        field = cast(DenseField, problem.field)
        given = [tensor.contiguous() for tensor in (problem.y0, *field.parameters())]
        if problem.statuses is not None:
            ys, record = launcher_for(problem, tape_steps=0).forward(*given)
            problem.statuses.append(record.counts[3])
            return Outcome(ys, *record.counts[:3])
        taped = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
        while True:
            tape_steps = _tape_steps.get(field, FIRST_TAPE_STEPS) if taped else 0
            ys, counts, reached = _FusedSolve.apply(launcher_for(problem, tape_steps), *given)
            if torch.cuda.is_current_stream_capturing():
                break
            _, accepted, _, statuses = counts.cpu()
            if statuses.any():
                sample = int(statuses.nonzero()[0])
                raise problem.failure(Status(int(statuses[sample])), sample, reached[sample])
            needed = int(accepted.max())
            if not taped or needed <= tape_steps:
                break
            _tape_steps[field] = needed + needed // 2
            del ys  # It keeps the short tape alive.
        return Outcome(ys, *counts[:3])


def launcher_for(problem: Problem, tape_steps: int) -> Launcher:
    """The kernels for `problem`, with a tape of that many steps a sample, or with none for 0."""
    field, shared_bytes = cast(DenseField, problem.field), max_shared_bytes(problem.y0.device)
    shape = field.widths, field.activations, field.time_input
    plan = plan_field(*shape, shared_bytes, tape_steps > 0, problem.options.tableau)
    return Launcher(plan, problem.span, problem.options, tape_steps, problem.side_stream)


def forget_tape(field: Field) -> None:
    """Lets the next solve of `field` start from a short tape again."""
    _tape_steps.pop(field, None)


class _FusedSolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launcher: Launcher, *y0_and_parameters: Tensor) -> tuple[Tensor, ...]:
        ys, record = launcher.forward(*y0_and_parameters)
        ctx.launcher = launcher
        ctx.save_for_backward(*record)
        ctx.mark_non_differentiable(record.counts, record.reached)
        ctx.set_materialize_grads(False)
        return ys, record.counts, record.reached

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_ys: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if grad_ys is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.launcher.backward(Record(*ctx.saved_tensors), grad_ys.contiguous())


def _is_altered(field: DenseField) -> bool:
    """Whether `field` computes anything other than what its constructor's arguments describe."""
    plan = plan_field(field.widths, field.activations, field.time_input)
    return (
        not is_plain_dense(field)
        or tuple(getattr(layer, "activation", None) for layer in field) != field.activations
        or [parameter.shape for parameter in field.parameters()] != plan.parameter_shapes
    )
