"""A convolution and the 2 × 2 max pool after it, as the kernels of cpu_kernels.py."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.models.network.fused import cpu_kernels
from bnode.models.network.fused.conv_pool import ConvPool
from bnode.models.network.layers.simple import Conv
from bnode.solvers.engines.cpu.coverage import LEAKS
from bnode.solvers.runtime.lanes import LANES, in_lanes, run, whole_lanes, widen


def apply(sizes: ConvPool, conv: Conv, images: Tensor) -> Tensor:
    pitch = (sizes.width + 2 * sizes.padding) * sizes.inputs
    layout = cpu_kernels.Layout(
        sizes.side, sizes.padding, sizes.inputs, pitch, LEAKS[conv.activation]
    )
    pooled: Tensor = _ConvPool.apply(sizes, layout, images.contiguous(), conv.weight, conv.bias)
    return pooled


class _ConvPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sizes: ConvPool, layout: Any, images: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        weights = in_lanes(torch.cat([bias[None], weight.permute(2, 3, 1, 0).flatten(0, 2)]))
        outcomes = images.new_empty(len(images), 2, *sizes.windows, whole_lanes(sizes.outputs))
        frames = _frames(sizes, layout, images, 1).flatten(1)
        run(cpu_kernels.forward, images, weights, layout, frames, outcomes)
        ctx.given = sizes, layout
        ctx.save_for_backward(images, weight, outcomes)
        pooled = outcomes[:, 0, ..., : sizes.outputs].permute(0, 3, 1, 2)
        return pooled.clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sizes, layout), (images, weight, outcomes) = ctx.given, ctx.saved_tensors
        filters = widen(weight.permute(0, 2, 3, 1).flatten(2)).contiguous()
        wanted, images_gradient = ctx.needs_input_grad[2], torch.empty_like(images)
        frames = _frames(sizes, layout, images, 1 + wanted)
        sums = images.new_zeros(len(frames), sizes.outputs, sizes.side + 1, filters.shape[2])
        deltas = images.new_empty(len(frames), math.prod(sizes.windows))
        room = frames, torch.empty_like(deltas, dtype=torch.int64), deltas
        given = images, filters, layout, *room, outcomes, gradient.contiguous()
        run(cpu_kernels.backward, *given, sums, images_gradient)
        total = sums.sum(dim=0)
        runs = total[:, :-1, : sizes.side * sizes.inputs].unflatten(2, (sizes.side, -1))
        weights_gradients = runs.permute(0, 3, 1, 2), total[:, -1, 0]
        return None, None, images_gradient if wanted else None, *weights_gradients


def _frames(sizes: ConvPool, layout: Any, images: Tensor, count: int) -> Tensor:
    """So many for each chunk. A filter's last row may reach a set of lanes past the end."""
    values = (sizes.height + 2 * sizes.padding) * layout.pitch + LANES
    return images.new_zeros(-(-len(images) // cpu_kernels.CHUNK), count, whole_lanes(values))
