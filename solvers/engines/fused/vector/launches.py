"""The buffers and launches of a vector solve and its adjoint. The kernels say what they hold."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bnode.solvers.engines.fused.launcher import Launcher, Record, solver_blocks
from bnode.solvers.engines.fused.vector.plan import GRADIENT_THREADS, Plan
from bnode.solvers.runtime.cuda import Kernels, load_kernels
from bnode.solvers.runtime.headers import ceil_div

# Enough blocks to hide the tape's latency on a large GPU, few enough that their sums add cheaply.
GRADIENT_BLOCKS = 384


@dataclass(frozen=True)
class VectorLauncher(Launcher):
    plan: Plan

    def forward(self, y0: Tensor, *parameters: Tensor) -> tuple[Tensor, Record]:
        plan, batch = self.plan, len(y0)
        kernels = load_kernels(plan, y0.device)
        ys = y0.new_empty(len(self.span.times) - 1, *y0.shape)
        tape = y0.new_empty(batch, self._tape_rows, plan.input_width + plan.output_width)
        packed, interior = y0.new_empty(plan.packed_quads, 4), _to_device(self.span.interior, y0)
        record = self._empty_record(y0, tape, packed, interior)
        pack_grid = plan.packed_quads // plan.threads, 1
        kernels.launch("pack_weights", pack_grid, plan.threads, parameters, packed)
        kernels.launch(
            "solve_forward",
            self._grid(kernels, batch),
            plan.threads,
            *(parameters, packed, self._request(), y0, batch, interior, len(interior)),
            *(ys, record.counts, record.reached, record.mesh, tape, self.tape_steps),
            shared=plan.shared_bytes,
        )
        return ys, record

    def backward(self, record: Record, grad_ys: Tensor) -> tuple[Tensor, ...]:
        plan, batch, (tape, packed, interior) = self.plan, grad_ys.shape[1], record.kept
        kernels = load_kernels(plan, grad_ys.device)
        grad_y0 = torch.empty_like(grad_ys[0])
        deltas = grad_ys.new_empty(batch, self._tape_rows, plan.output_width)
        kernels.launch(
            "solve_backward",
            self._grid(kernels, batch),
            plan.threads,
            *(packed, grad_ys, batch, self.span.direction, interior, len(interior)),
            *(record.counts, record.mesh, tape, self.tape_steps, deltas, grad_y0),
            shared=plan.shared_bytes,
        )
        groups = min(batch, ceil_div(GRADIENT_BLOCKS, plan.tiles))
        partial_sums = grad_ys.new_empty(groups, plan.parameter_count)
        kernels.launch(
            "weight_gradients",
            (plan.tiles, groups),
            GRADIENT_THREADS,
            *(record.counts, tape, deltas, self.tape_steps, batch, partial_sums),
            side_stream=self.side_stream,
        )
        gradients = kernels.sum_rows(partial_sums, plan.parameter_shapes, self.side_stream)
        return grad_y0, *gradients

    def _grid(self, kernels: Kernels, batch: int) -> tuple[int, int]:
        return min(batch, solver_blocks(kernels, self.plan.threads, self.plan.shared_bytes)), 1


def _to_device(values: list[float], like: Tensor) -> Tensor:
    if not values:
        return like.new_empty(0)
    if torch.cuda.is_current_stream_capturing():
        # A graph cannot hold a copy from pageable memory, but it can hold a fill's constant.
        return torch.cat([like.new_full((1,), value) for value in values])
    return like.new_tensor(values)
