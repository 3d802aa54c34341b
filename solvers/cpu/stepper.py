"""The compiled step as the plain engine's loop and autograd see it.

Samples that have arrived are left out of it, where `take_step` carries them along.
"""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.cpu.coverage import LEAKS
from bnode.solvers.cpu.kernels import STAGES, step_backward, step_forward
from bnode.solvers.cpu.packing import in_lanes, run, whole_lanes, widen
from bnode.solvers.dense import DenseField
from bnode.solvers.span import Span
from bnode.solvers.step import Step


class Stepper:
    """For one solve with no outputs between its ends, as a step gives only its last slope."""

    def __init__(self, field: DenseField, span: Span) -> None:
        self.field, self.direction = field, span.direction
        self.edges = torch.tensor([*accumulate(map(whole_lanes, field.widths), initial=0)])
        self.leaks = torch.tensor([LEAKS[name] for name in field.activations])
        self.parts = [
            slice(at, at + n) for at, n in zip(self.edges.tolist(), field.widths, strict=False)
        ]
        parameters = list(field.parameters())
        weights, biases = parameters[::2], parameters[1::2]
        self.weights = torch.cat([*map(_pack, weights, biases)])
        if torch.is_grad_enabled():
            flipped = [weight.T for weight in reversed(weights)]
            self.transposed = torch.cat([_pack(each, torch.zeros(len(each))) for each in flipped])

    def __call__(self, start: Tensor, stop: Tensor, state: Tensor, slope: Tensor) -> Step:
        for hook in self.field._forward_pre_hooks.values():
            hook(self.field, (start, state))
        # The kernels take the field's own slopes, and a negative step to go back in time.
        sizes, own = self.direction * (stop - start), self.turn(slope)
        after, last, error = _Step.apply(self, sizes, state, own, *self.field.parameters())
        return Step(start, stop, state, after, (self.turn(last),), error)

    def turn(self, slope: Tensor) -> Tensor:
        return slope if self.direction > 0 else -slope

    def new_tape(self, moving: Tensor, state: Tensor, slope: Tensor) -> Tensor:
        tape = state.new_empty(STAGES, len(moving) + -len(moving) % 4, int(self.edges[-1]))
        tape[0] = 0
        tape[0, : len(moving), self.parts[0]] = state.index_select(0, moving)
        tape[0, : len(moving), self.parts[-1]] = slope.index_select(0, moving)
        return tape

    def updated(self, moving: Tensor, state: Tensor, slope: Tensor, rows: Tensor) -> list[Tensor]:
        ends = (state, self.parts[0]), (slope, self.parts[-1])
        return [old.index_copy(0, moving, rows[: len(moving), part]) for old, part in ends]


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stepper: Stepper, sizes: Tensor, state: Tensor, slope: Tensor, *_: Tensor
    ) -> tuple[Tensor, ...]:
        moving = sizes.nonzero()[:, 0]
        tape = stepper.new_tape(moving, state, slope)
        sizes = torch.cat([sizes[moving], sizes.new_zeros(-len(moving) % 4)])
        errors = state.new_empty(len(sizes), int(stepper.edges[1]))
        given = tape, sizes, stepper.edges, stepper.weights, stepper.leaks
        run(step_forward, *given, errors)
        error = torch.zeros_like(state).index_copy_(
            0, moving, errors[: len(moving), stepper.parts[0]]
        )
        ctx.stepper = stepper
        ctx.save_for_backward(moving, sizes, tape)
        ctx.mark_non_differentiable(error)
        return *stepper.updated(moving, state, slope, tape[-1]), error

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, state: Tensor, slope: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        stepper, (moving, sizes, tape) = ctx.stepper, ctx.saved_tensors
        deltas = stepper.new_tape(moving, state, slope)
        given = tape, sizes, stepper.edges, stepper.transposed, stepper.leaks
        run(step_backward, *given, deltas)
        values, changes = tape[1:].flatten(0, 1), deltas[1:].flatten(0, 1)
        gradients = (
            gradient
            for inputs, outputs in pairwise(stepper.parts)
            for gradient in (changes[:, outputs].T @ values[:, inputs], changes[:, outputs].sum(0))
        )
        return None, None, *stepper.updated(moving, state, slope, deltas[0]), *gradients


def _pack(weight: Tensor, bias: Tensor) -> Tensor:
    return in_lanes(torch.cat([bias[None], widen(weight).T]))
