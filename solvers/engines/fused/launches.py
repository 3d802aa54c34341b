"""The buffers and launches of one fused solve and its adjoint. The kernels say what they hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.solvers.engines.fused.plan import GRADIENT_THREADS, Plan
from bnode.solvers.methods.tableau import TSIT5
from bnode.solvers.options import Options
from bnode.solvers.runtime.cuda import Kernels, SideStream, load_kernels
from bnode.solvers.runtime.headers import SUM_WARPS, WARP, ceil_div
from bnode.solvers.span import Span, equal_steps

# Enough blocks to hide the tape's latency on a large GPU, few enough that their sums add cheaply.
GRADIENT_BLOCKS = 384
# The loads that a thread of sum_rows has in flight.
ROWS_AT_ONCE = 16


class Record(NamedTuple):
    """What the forward kernel leaves behind, beside the solution."""

    counts: Tensor
    """[4, batch]: field calls, accepted steps, rejected steps, status."""
    reached: Tensor
    """[batch]: the elapsed time at which each sample stopped."""
    mesh: Tensor
    """[batch, tape_steps + 1]: the elapsed time at the ends of the accepted steps."""
    tape: Tensor
    packed: Tensor
    interior: Tensor


@dataclass(frozen=True)
class Problem:
    plan: Plan
    span: Span
    options: Options
    tape_steps: int
    """Accepted steps that the tape holds for each sample; 0 where no gradient is wanted."""
    side_stream: SideStream | None = None
    """For the parameters' gradients."""

    def forward(self, y0: Tensor, parameters: tuple[Tensor, ...]) -> tuple[Tensor, Record]:
        """Gives the state at each time after the first."""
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

    def backward(self, record: Record, ys_gradient: Tensor) -> tuple[Tensor, ...]:
        """The gradients of the initial state and of each parameter."""
        plan, batch = self.plan, ys_gradient.shape[1]
        kernels = load_kernels(plan, ys_gradient.device)
        y0_gradient = torch.empty_like(ys_gradient[0])
        deltas = ys_gradient.new_empty(batch, self._tape_rows, plan.output_width)
        kernels.launch(
            "solve_backward",
            (min(batch, _solver_blocks(plan, kernels)), 1),
            plan.threads,
            *(record.packed, ys_gradient, batch, self.span.direction),
            *(record.interior, len(record.interior)),
            *(record.counts, record.mesh, record.tape, self.tape_steps, deltas, y0_gradient),
            shared=plan.shared_bytes,
        )
        groups = min(batch, ceil_div(GRADIENT_BLOCKS, plan.tiles))
        partial_sums = ys_gradient.new_empty(groups, plan.parameter_count)
        kernels.launch(
            "weight_gradients",
            (plan.tiles, groups),
            GRADIENT_THREADS,
            *(record.counts, record.tape, deltas, self.tape_steps, batch, partial_sums),
            side_stream=self.side_stream,
        )
        return y0_gradient, *sum_rows(
            kernels, partial_sums, plan.parameter_shapes, self.side_stream
        )

    @property
    def _tape_rows(self) -> int:
        return 1 + TSIT5.calls_per_step * self.tape_steps if self.tape_steps else 0


def sum_rows(
    kernels: Kernels, table: Tensor, shapes: Sequence[Sequence[int]], side_stream: SideStream | None
) -> list[Tensor]:
    """The sum of the table's rows, cut into tensors of those shapes."""
    flat = table.new_empty(table.shape[1])
    team_warps = min(SUM_WARPS, 1 << ((len(table) - 1) // ROWS_AT_ONCE).bit_length())
    grid = ceil_div(len(flat) * team_warps, SUM_WARPS * WARP), 1
    kernels.launch(
        "sum_rows",
        grid,
        SUM_WARPS * WARP,
        table,
        *table.shape,
        team_warps,
        flat,
        side_stream=side_stream,
    )
    parts = flat.split([math.prod(shape) for shape in shapes])
    return [part.view(*shape) for part, shape in zip(parts, shapes, strict=True)]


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
