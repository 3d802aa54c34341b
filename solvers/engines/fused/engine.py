"""The fused engine as autograd sees it: when it applies, and how its tape grows."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.dense import Dense, DenseField
from bnode.solvers.engines.fused.launches import Problem, Record
from bnode.solvers.engines.fused.plan import MAX_LAYERS, MAX_WIDTH, Plan, plan_field
from bnode.solvers.errors import Status, failure
from bnode.solvers.options import Options
from bnode.solvers.runtime.cuda import SideStream, device_unsupported_reason, max_shared_bytes
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span

FIRST_TAPE_STEPS = 8

# The tape length that each field has needed so far, so that only its first long solve is redone.
_tape_steps: WeakKeyDictionary[Field, int] = WeakKeyDictionary()


def obstacle(field: Field, y0: Tensor, options: Options) -> str | None:
    """Why this solve cannot be fused, or None if it can."""
    if type(field) is not DenseField:
        return "the fused kernels cover dense fields only"
    if len(field) > MAX_LAYERS:
        return f"the field has {len(field)} layers and the fused kernels cover {MAX_LAYERS}"
    if max(field.widths) > MAX_WIDTH:
        return f"the field is {max(field.widths)} wide and the fused kernels cover {MAX_WIDTH}"
    if _is_altered(field):
        return "the field's layers were replaced or have hooks, which the fused kernels would skip"
    if options.checkpoint:
        return "checkpointing was asked for"
    if options.max_step_size is not None:
        return "the fused kernels cannot keep to a max_step_size"
    if y0.shape[1:] != field.widths[:1]:
        return f"the state's shape is not [batch, {field.widths[0]}]"
    if any(tensor.dtype != torch.float32 for tensor in (y0, *field.parameters())):
        return "the fused kernels compute in float32"
    if any(parameter.device != y0.device for parameter in field.parameters()):
        return "the field and the state are on different devices"
    return device_unsupported_reason(y0.device)


def solve(field: DenseField, y0: Tensor, span: Span, options: Options) -> Outcome:
    later = solve_onward(field, y0, span, options)
    return later._replace(ys=torch.cat([y0[None], later.ys]))


def solve_onward(
    field: DenseField,
    y0: Tensor,
    span: Span,
    options: Options,
    side_stream: SideStream | None = None,
) -> Outcome:
    """Leaves `y0` out of the outputs. Solves again with a longer tape if need be.

    While a CUDA graph is being captured nothing can be read back. A sample that then fails or
    outgrows the tape comes out as NaN; the same call outside the graph raises the error or
    lengthens the tape, after which the graph can be captured anew.
    """
    given = [tensor.contiguous() for tensor in (y0, *field.parameters())]
    taped = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
    plan = plan_for(field, y0.device, taped=taped)
    while True:
        tape_steps = _tape_steps.get(field, FIRST_TAPE_STEPS) if taped else 0
        problem = Problem(plan, span, options, tape_steps, side_stream)
        ys, counts, reached = _FusedSolve.apply(problem, *given)
        if torch.cuda.is_current_stream_capturing():
            break
        _, accepted, _, statuses = counts.cpu()
        if statuses.any():
            sample = int(statuses.nonzero()[0])
            raise failure(
                Status(int(statuses[sample])),
                field=field,
                y0=y0,
                sample=sample,
                time=span.time_at(float(reached[sample])),
                max_steps=options.max_steps,
            )
        needed = int(accepted.max())
        if not taped or needed <= tape_steps:
            break
        _tape_steps[field] = needed + needed // 2
        del ys  # It keeps the short tape alive.
    return Outcome(ys, *counts[:3])


def start_solve(
    field: DenseField, y0: Tensor, span: Span, options: Options, statuses: list[Tensor]
) -> Outcome:
    """`solve_onward` with no gradient and no wait. The caller has to look at the `statuses`."""
    y0, *parameters = (tensor.contiguous() for tensor in (y0, *field.parameters()))
    problem = Problem(plan_for(field, y0.device, taped=False), span, options, tape_steps=0)
    ys, record = problem.forward(y0, tuple(parameters))
    statuses.append(record.counts[3])
    return Outcome(ys, *record.counts[:3])


def plan_for(field: DenseField, device: torch.device, *, taped: bool = True) -> Plan:
    shape = field.widths, field.activations, field.time_input
    return plan_field(*shape, max_shared_bytes(device), taped)


def forget_tape(field: Field) -> None:
    _tape_steps.pop(field, None)


class _FusedSolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, problem: Problem, y0: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        ys, record = problem.forward(y0, parameters)
        ctx.problem = problem
        ctx.save_for_backward(*record)
        ctx.mark_non_differentiable(record.counts, record.reached)
        ctx.set_materialize_grads(False)
        return ys, record.counts, record.reached

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, ys_gradient: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if ys_gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.problem.backward(Record(*ctx.saved_tensors), ys_gradient.contiguous())


def _is_altered(field: DenseField) -> bool:
    """Whether `field` computes anything other than what its constructor's arguments describe."""
    plan = plan_field(field.widths, field.activations, field.time_input)
    return (
        tuple(type(layer) is Dense and layer.activation for layer in field) != field.activations
        or [parameter.shape for parameter in field.parameters()] != plan.parameter_shapes
        or any(module._forward_hooks or module._forward_pre_hooks for module in field.modules())
    )
