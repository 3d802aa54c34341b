"""The fused engine as autograd sees it: when it applies, and how its tape grows."""

from dataclasses import replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.dense import DenseField
from bnode.solvers.engines.fused.launcher import Launcher, Record
from bnode.solvers.engines.fused.method import check_tableau
from bnode.solvers.engines.fused.tiled import plan as tiled
from bnode.solvers.engines.fused.tiled.launches import TiledLauncher
from bnode.solvers.engines.fused.vector import plan as vector
from bnode.solvers.engines.fused.vector.launches import VectorLauncher
from bnode.solvers.errors import Status
from bnode.solvers.layered import LayeredField, UnsupportedFieldError
from bnode.solvers.options import Options
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.cuda import compile_ahead, device_unsupported_reason, max_shared_bytes
from bnode.solvers.span import Field, equal_steps

FIRST_TAPE_STEPS = 8
# Operands with the digits of TF32 put an error of about 3e-4 into a slope.
ROUNDED_TOLERANCE = 1e-3

# The tape length that each field has needed so far, so that only its first long solve is redone.
_tape_steps: WeakKeyDictionary[Field, int] = WeakKeyDictionary()


class FusedEngine:
    """Runs a whole solve in one CUDA kernel, and its adjoint in another."""

    name, is_compiled = "fused", True

    def unsupported_reason(self, problem: Problem) -> str | None:
        field, options, y0 = problem.field, problem.options, problem.y0
        if reason := problem.missing_tableau():
            return reason
        if not isinstance(field, LayeredField):
            return "the fused kernels cover dense fields and a spec's convolutional ones only"
        if reason := field.altered_reason():
            return reason
        if options.checkpoint:
            return "checkpointing was asked for"
        if options.max_step_size is not None:
            return "the fused kernels cannot keep to a max_step_size"
        try:
            check_tableau(options.tableau)
            field.describe(y0.shape[1] if y0.ndim > 1 else 0)
            if reason := field.unsupported_state_reason(y0) or device_unsupported_reason(y0.device):
                return reason
            launcher_for(problem, FIRST_TAPE_STEPS)
        except UnsupportedFieldError as error:
            return str(error)
        return None

    def solve(self, problem: Problem) -> Outcome:
        """Solves `problem`, and again with a longer tape if the first was too short.

        While a CUDA graph is being captured nothing can be read back. A sample that then fails or
        outgrows the tape comes out as NaN; the same call outside the graph raises the error or
        lengthens the tape, after which the graph can be captured anew.
        """
        field = cast(LayeredField, problem.field)
        given = [tensor.contiguous() for tensor in (problem.y0, *field.parameters())]
        if problem.statuses is not None:
            ys, record = launcher_for(problem, tape_steps=0).forward(*given)
            problem.statuses.append(record.counts[3])
            return Outcome(ys, *record.counts[:3])
        taped = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
        size = problem.options.step_size
        first_steps = equal_steps(problem.span.length, size) if size else FIRST_TAPE_STEPS
        while True:
            tape_steps = max(first_steps, _tape_steps.get(field, 0)) if taped else 0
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


def launcher_for(problem: Problem, tape_steps: int) -> VectorLauncher | TiledLauncher:
    """The kernels for `problem`, with a tape of that many steps a sample, or with none for 0.

    Raises:
        UnsupportedFieldError: Neither family of kernels covers the field.
    """
    field, y0, options = cast(LayeredField, problem.field), problem.y0, problem.options
    shared_bytes, taped = max_shared_bytes(y0.device), tape_steps > 0
    common = problem.span, options, tape_steps, problem.side_stream
    has_interior = bool(problem.span.interior)
    prefers_vectors = has_interior or not problem.crowded
    if prefers_vectors and isinstance(field, DenseField) and vector.covers(field.widths):
        shape = field.widths, field.activations, field.time_input
        plan = vector.plan_field(*shape, shared_bytes, taped, options.tableau)
        return VectorLauncher(*common, plan)
    if has_interior:
        raise UnsupportedFieldError("the kernels for so large a field give only the last state")
    described = field.describe(y0.shape[1]), tuple(y0.shape[2:]), options.tableau, shared_bytes
    exact = not (taped and may_round(options))  # So a GPU predicts what a CPU does.
    return TiledLauncher(*common, tiled.plan_field(*described, taped=taped, exact=exact))


def may_round(options: Options) -> bool:
    """Whether products may have the digits of TF32, as torch's convolutions have by default.

    Fixed steps have no tolerance, and serve samplers that watch small changes in the density.
    """
    loose = options.step_size is None and min(options.rtol, options.atol) >= ROUNDED_TOLERANCE
    return loose and torch.backends.cudnn.allow_tf32


def compile_ahead_for(problem: Problem) -> None:
    """Starts to compile the kernels that sample with this field, and those that predict."""
    for each, tape_steps in ((problem, FIRST_TAPE_STEPS), (replace(problem, crowded=True), 0)):
        compile_ahead(launcher_for(each, tape_steps).plan, problem.y0.device)


def forget_tape(field: Field) -> None:
    """Lets the next solve of `field` start from a short tape again."""
    _tape_steps.pop(field, None)


class _FusedSolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launcher: Launcher, *y0_and_parameters: Tensor) -> tuple[Tensor, ...]:
        ys, record = launcher.forward(*y0_and_parameters)
        ctx.launcher = launcher
        ctx.save_for_backward(*record[:-1], *record.kept)
        ctx.mark_non_differentiable(record.counts, record.reached)
        ctx.set_materialize_grads(False)
        return ys, record.counts, record.reached

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_ys: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if grad_ys is None:
            return (None,) * len(ctx.needs_input_grad)
        counts, reached, mesh, *kept = ctx.saved_tensors
        record = Record(counts, reached, mesh, tuple(kept))
        return None, *ctx.launcher.backward(record, grad_ys.contiguous())
