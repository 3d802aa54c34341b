"""The buffers and launches of one fused solve and its adjoint. The kernels say what they hold."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.solvers.engines.fused.plan import GRADIENT_THREADS, Plan
from bnode.solvers.options import Options
from bnode.solvers.runtime.cuda import Kernels, SideStream, load_kernels
from bnode.solvers.runtime.headers import ceil_div
from bnode.solvers.span import Span, equal_steps

# Enough blocks to hide the tape's latency on a large GPU, few enough that their sums add cheaply.
GRADIENT_BLOCKS = 384


class Record(NamedTuple):
    """What the forward kernel leaves behind, beside the solution."""

    counts: Tensor
    """[4, batch]: field calls, accepted steps, rejected steps, status."""
    reached: Tensor
    """[batch]: the elapsed time at which each sample stopped."""
    mesh: Tensor
    """[batch, tape_steps + 1]: the elapsed time at the ends of the accepted steps."""
    tape: Tensor
    """[batch, field call, value]: each layer's inputs and derivatives, as tape.cuh describes."""
    packed: Tensor
    """[quad, 4]: the weights in the order in which the threads read them."""
    interior: Tensor
    """The elapsed time at each output between the first and the last."""


@dataclass(frozen=True)
class Launcher:
    """Launches the kernels of one solve. All tensors are contiguous, and on one GPU."""

    plan: Plan
    span: Span
    options: Options
    tape_steps: int
    """Accepted steps that the tape holds for each sample; 0 where no gradient is wanted."""
    side_stream: SideStream | None = None
    """The stream on which the parameters' gradients may be computed."""

    def forward(self, y0: Tensor, *parameters: Tensor) -> tuple[Tensor, Record]:
        """From `y0` as [batch, width], the states at the later times and what backward needs."""
        plan, span, options, batch = self.plan, self.span, self.options, len(y0)
        kernels = load_kernels(plan, y0.device)
        ys = y0.new_empty(len(span.times) - 1, *y0.shape)
        record = Record(
            counts=y0.new_empty(4, batch, dtype=torch.int32),
            reached=y0.new_empty(batch),
            mesh=y0.new_empty(batch, self.tape_steps + 1),
            tape=y0.new_empty(batch, self._tape_rows, plan.input_width + plan.output_width),
            packed=y0.new_empty(plan.packed_quads, 4),
            interior=_to_device(span.interior, y0),
        )
        fixed_steps = equal_steps(span.length, options.step_size) if options.step_size else 0
        pack_grid = plan.packed_quads // plan.threads, 1
        kernels.launch("pack_weights", pack_grid, plan.threads, parameters, record.packed)
        kernels.launch(
            "solve_forward",
            (min(batch, _solver_blocks(plan, kernels)), 1),
            plan.threads,
            *(parameters, record.packed, y0, batch),
            *(span.start, span.end, span.length, span.direction),
            *(record.interior, len(record.interior)),
            *(float(options.rtol), float(options.atol), int(options.max_steps)),
            span.length / fixed_steps if fixed_steps else 0.0,
            *(ys, record.counts, record.reached, record.mesh, record.tape, self.tape_steps),
            shared=plan.shared_bytes,
        )
        return ys, record

    def backward(self, record: Record, grad_ys: Tensor) -> tuple[Tensor, ...]:
        """The gradients of the initial state and of each parameter."""
        plan, batch = self.plan, grad_ys.shape[1]
        kernels = load_kernels(plan, grad_ys.device)
        grad_y0 = torch.empty_like(grad_ys[0])
        deltas = grad_ys.new_empty(batch, self._tape_rows, plan.output_width)
        kernels.launch(
            "solve_backward",
            (min(batch, _solver_blocks(plan, kernels)), 1),
            plan.threads,
            *(record.packed, grad_ys, batch, self.span.direction),
            *(record.interior, len(record.interior)),
            *(record.counts, record.mesh, record.tape, self.tape_steps, deltas, grad_y0),
            shared=plan.shared_bytes,
        )
        groups = min(batch, ceil_div(GRADIENT_BLOCKS, plan.tiles))
        partial_sums = grad_ys.new_empty(groups, plan.parameter_count)
        kernels.launch(
            "weight_gradients",
            (plan.tiles, groups),
            GRADIENT_THREADS,
            *(record.counts, record.tape, deltas, self.tape_steps, batch, partial_sums),
            side_stream=self.side_stream,
        )
        gradients = kernels.sum_rows(partial_sums, plan.parameter_shapes, self.side_stream)
        return grad_y0, *gradients

    @property
    def _tape_rows(self) -> int:
        return 1 + self.plan.tableau.calls_per_step * self.tape_steps if self.tape_steps else 0


@cache
def _solver_blocks(plan: Plan, kernels: Kernels) -> int:
    return kernels.resident_blocks("solve_forward", plan.threads, plan.shared_bytes)


def _to_device(values: list[float], like: Tensor) -> Tensor:
    if not values:
        return like.new_empty(0)
    if torch.cuda.is_current_stream_capturing():
        # A graph cannot hold a copy from pageable memory, but it can hold a fill's constant.
        return torch.cat([like.new_full((1,), value) for value in values])
    return like.new_tensor(values)
