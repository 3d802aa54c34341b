"""A convolution and the 2 × 2 max pool after it, as the kernels of cpu_kernels.py."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.models.fused import cpu_kernels
from bnode.models.fused.conv_pool import ConvPool
from bnode.models.layers.simple import Conv
from bnode.solvers.cpu.coverage import LEAKS
from bnode.solvers.cpu.lanes import LANES
from bnode.solvers.cpu.packing import in_lanes, run, whole_lanes, widen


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
        shape = len(images), *sizes.windows, whole_lanes(sizes.outputs)
        pooled, corners = images.new_empty(shape), images.new_empty(shape)
        frames = _frames(sizes, layout, images, 1).flatten(1)
        run(cpu_kernels.forward, images, weights, layout, frames, pooled, corners)
        ctx.given = sizes, layout
        ctx.save_for_backward(images, weight, pooled, corners)
        return pooled[..., : sizes.outputs].permute(0, 3, 1, 2).contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sizes, layout), (images, weight, pooled, corners) = ctx.given, ctx.saved_tensors
        gradient = gradient.permute(0, 2, 3, 1).contiguous()
        deltas = torch.where(pooled[..., : sizes.outputs] > 0, gradient, layout.slope * gradient)
        filters = widen(weight.permute(0, 2, 3, 1).flatten(2)).contiguous()
        wanted = ctx.needs_input_grad[2]
        frames = _frames(sizes, layout, images, 1 + wanted)
        sums = images.new_zeros(len(frames), *filters.shape)
        images_gradient = torch.empty_like(images)
        given = images, filters, layout, frames, deltas.contiguous(), corners
        run(cpu_kernels.backward, *given, sums, images_gradient)
        runs = sums.sum(dim=0)[..., : sizes.side * sizes.inputs].unflatten(2, (sizes.side, -1))
        weights_gradients = runs.permute(0, 3, 1, 2), deltas.sum(dim=(0, 1, 2))
        return None, None, images_gradient if wanted else None, *weights_gradients


def _frames(sizes: ConvPool, layout: Any, images: Tensor, count: int) -> Tensor:
    """So many for each chunk. A filter's last row may reach a set of lanes past the end."""
    values = (sizes.height + 2 * sizes.padding) * layout.pitch + LANES
    return images.new_zeros(-(-len(images) // cpu_kernels.CHUNK), count, whole_lanes(values))
