"""A convolution and the 2 × 2 max pool after it, as the two kernels of conv_pool.cu."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.models.network.fused.conv_pool import ConvPool
from bnode.models.network.layers.simple import Conv
from bnode.solvers.runtime import headers
from bnode.solvers.runtime.cuda import SideStream, load_kernels

SOURCE = Path(__file__).parents[1] / "kernels" / "conv_pool.cu"
THREADS = 512
# Each block leaves a row of partial sums, so more would cost memory and gain nothing.
MAX_BLOCKS = 512
FLOAT_BYTES = 4


@dataclass(frozen=True)
class ConvPoolProgram(ConvPool):
    """The kernels for one size of convolution and one activation."""

    activation: str

    @cached_property
    def shared_bytes(self) -> int:
        """The shared memory for the largest of the kernels' three layouts, rounding included."""
        inputs, outputs, side = self.inputs, self.outputs, self.side
        filters = (inputs + 4) * (outputs + 4) * side**2
        image = inputs * ((self.height + 2 * self.padding) * (self.width + 2 * self.padding) + 1)
        winners = 2 * outputs * self.windows[0] * self.windows[1]
        deltas = outputs * ((self.height + side) * (self.width + side) + 1)
        return FLOAT_BYTES * (filters + max(image + winners, deltas))

    def sources(self) -> dict[str, str]:
        spare_threads = max(1, THREADS // (self.inputs * self.outputs))
        integers = {name.upper(): value for name, value in asdict(self).items()} | {
            "ACTIVATION": headers.ACTIVATION_CODES[self.activation.upper()],
            "THREADS": THREADS,
            "WINDOW_LANES": min(headers.WARP, 1 << (spare_threads.bit_length() - 1)),
            "SHARED_BYTES": self.shared_bytes,
        }
        return headers.sources_around(SOURCE, headers.declare(integers))

    def apply(self, conv: Conv, side_stream: SideStream, images: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self.forward(images.contiguous(), conv.weight, conv.bias, None)
        pooled: Tensor = _ConvPool.apply(
            self, side_stream, images.contiguous(), conv.weight, conv.bias
        )
        return pooled

    def forward(
        self, images: Tensor, weight: Tensor, bias: Tensor | None, winners: Tensor | None
    ) -> Tensor:
        pooled = images.new_empty(len(images), self.outputs, *self.windows)
        self.launch("conv_pool_forward", 1, images, weight, bias, len(images), pooled, winners)
        return pooled

    def launch(self, name: str, passes: int, images: Tensor, *rest: Tensor | int | None) -> None:
        kernels, grid = load_kernels(self, images.device), (min(len(images), MAX_BLOCKS), passes)
        kernels.launch(name, grid, THREADS, images, *rest, shared=self.shared_bytes)


class _ConvPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        program: ConvPoolProgram,
        side_stream: SideStream,
        images: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        winners = images.new_empty(len(images), program.outputs, *program.windows, 2)
        ctx.program, ctx.side_stream = program, side_stream
        ctx.save_for_backward(images, weight, winners)
        return program.forward(images, weight, bias, winners)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, _ = saved = ctx.saved_tensors
        sums = images.new_empty(min(len(images), MAX_BLOCKS), weight.numel() + len(weight))
        grad_images = torch.empty_like(images) if ctx.needs_input_grad[2] else None
        passes = 1 if grad_images is None else 2
        given = *saved, gradient.contiguous(), len(images)
        ctx.program.launch("conv_pool_backward", passes, *given, sums, grad_images)
        kernels, shapes = load_kernels(ctx.program, images.device), [weight.shape, weight.shape[:1]]
        return None, None, grad_images, *kernels.sum_rows(sums, shapes, ctx.side_stream)
