"""The buffers and launches of a tiled solve and its adjoint. The kernels say what they hold."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bnode.solvers.engines.fused.launcher import Launcher, Record, solver_blocks
from bnode.solvers.engines.fused.tiled.gradient_parts import GRADIENT_WARPS
from bnode.solvers.engines.fused.tiled.plan import Plan
from bnode.solvers.layered import Kind
from bnode.solvers.runtime.cuda import Kernels, load_kernels
from bnode.solvers.runtime.headers import WARP, ceil_div

PACK_WARPS = 4
# One for each multiprocessor of a large GPU. More would only leave more partial sums to add up.
GRADIENT_BLOCKS = 132


@dataclass(frozen=True)
class TiledLauncher(Launcher):
    plan: Plan

    def forward(self, y0: Tensor, *parameters: Tensor) -> tuple[Tensor, Record]:
        plan, batch, rows = self.plan, len(y0), len(y0) * self._tape_rows
        kernels = load_kernels(plan, y0.device)
        ys, packed = y0.new_empty(1, *y0.shape), y0.new_empty(plan.totals.packed)
        tape = y0.new_empty(rows * plan.totals.tape), y0.new_empty(rows, plan.totals.notes)
        record = self._empty_record(y0, packed, *tape)
        pack_grid = ceil_div(plan.padded_channels, PACK_WARPS), 2 * len(plan.layers)
        kernels.launch("pack_weights", pack_grid, PACK_WARPS * WARP, parameters, packed)
        blocks, scratch = self._blocks(kernels, y0)
        kernels.launch(
            "solve_forward",
            (blocks, 1),
            plan.threads,
            *(packed, self._request(), y0, batch, ys, record.counts, record.reached, record.mesh),
            *((*tape, y0.new_empty(0)), self.tape_steps, scratch),
            shared=plan.shared_bytes,
        )
        return ys, record

    def backward(self, record: Record, grad_ys: Tensor) -> tuple[Tensor, ...]:
        plan, batch, (packed, images, notes) = self.plan, grad_ys.shape[1], record.kept
        kernels = load_kernels(plan, grad_ys.device)
        grad_y0 = torch.empty_like(grad_ys[0])
        tape = images, notes, grad_ys.new_empty(len(notes) * plan.totals.deltas)
        sums = grad_ys.new_zeros(ceil_div(batch, plan.samples) * plan.sums_rows, plan.totals.sums)
        blocks, scratch = self._blocks(kernels, grad_y0)
        kernels.launch(
            "solve_backward",
            (blocks, 1),
            plan.threads,
            *(packed, grad_ys, batch, self.span.direction, record.counts, record.mesh),
            *(tape, self.tape_steps, grad_y0, sums, scratch),
            shared=plan.shared_bytes,
        )
        groups = min(batch, max(1, GRADIENT_BLOCKS // plan.totals.gradient_blocks))
        partial_sums = grad_ys.new_empty(groups, plan.totals.weights)
        kernels.launch(
            "weight_gradients",
            (plan.totals.gradient_blocks, groups),
            GRADIENT_WARPS * WARP,
            *(record.counts, batch, tape, self.tape_steps, partial_sums),
            shared=plan.gradient_shared_bytes,
            side_stream=self.side_stream,
        )
        return grad_y0, *self._add_up(kernels, partial_sums, sums)

    def _blocks(self, kernels: Kernels, states: Tensor) -> tuple[int, Tensor]:
        """How many blocks to launch, and their scratch memory."""
        plan = self.plan
        most = solver_blocks(kernels, plan.threads, plan.shared_bytes)
        blocks = min(ceil_div(len(states), plan.samples), most)
        return blocks, states.new_empty(blocks, plan.scratch_values)

    def _add_up(self, kernels: Kernels, partial_sums: Tensor, sums: Tensor) -> list[Tensor]:
        """The parameters' gradients, in their order and shapes."""
        layers = [layer for layer in self.plan.layers if layer.kind is not Kind.ACTIVATE]
        matrices = [
            (layer.outputs, *layer.kernel, layer.inputs + layer.timed)
            for layer in layers
            if layer.kind is Kind.PRODUCT
        ]
        vectors = [(it.outputs,) for it in layers for _ in range(1 + (it.kind is Kind.NORM))]
        weights = iter(kernels.sum_rows(partial_sums, matrices, self.side_stream))
        others = iter(kernels.sum_rows(sums, vectors, self.side_stream))
        gradients = []
        for layer in layers:
            if layer.kind is Kind.NORM:
                gradients.append(next(others))
            elif self.plan.image:
                gradients.append(next(weights).permute(0, 3, 1, 2))
            else:
                gradients.append(next(weights).flatten(1))
            gradients.append(next(others))
        return gradients
