"""Group and layer norm.

On the small feature maps of a field, torch's own takes a dozen launches forward and backward, and
a third of a step. There a GPU runs the two kernels of norm.cu instead.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from bnode.solvers.dense import ACTIVATIONS
from bnode.solvers.layered import NORM_EPSILON
from bnode.solvers.runtime import headers
from bnode.solvers.runtime.cuda import device_unsupported_reason, load_kernels
from bnode.spec.dataset import Shape
from bnode.spec.network import layers as spec

SOURCE = Path(__file__).parents[1] / "kernels" / "norm.cu"
THREADS = 128
# A warp walks a whole group, a channel at a time: that suits neither many values nor many channels.
MAX_GROUP_VALUES = 4096
MAX_GROUP_CHANNELS = 16


class Norm(nn.Module):
    """Group norm and an activation. It stores its gain less 1, as priors are centred on zero."""

    def __init__(self, layer: spec.GroupNorm | spec.LayerNorm, shape: Shape) -> None:
        super().__init__()
        self.extra_gain = nn.Parameter(torch.zeros(shape[0]))
        self.bias = nn.Parameter(torch.zeros(shape[0]))
        self.groups, self.activation = layer.groups, layer.activation

    def forward(self, values: Tensor) -> Tensor:
        channels, pixels = len(self.bias) // self.groups, math.prod(values.shape[2:])
        small = channels <= MAX_GROUP_CHANNELS and channels * pixels <= MAX_GROUP_VALUES
        covered = small and values.dtype == torch.float32
        if covered and values.is_cuda and not device_unsupported_reason(values.device):
            program = NormProgram(self.groups, channels, pixels, self.activation)
            given = values.contiguous(), self.extra_gain, self.bias
            fused: Tensor = _FusedNorm.apply(program, *given)
            return fused
        gain = 1 + self.extra_gain
        plain = functional.group_norm(values, self.groups, gain, self.bias, NORM_EPSILON)
        return ACTIVATIONS[self.activation](plain)


@dataclass(frozen=True)
class NormProgram:
    """The kernels for one size of norm and one activation."""

    groups: int
    group_channels: int
    pixels: int
    activation: str

    def sources(self) -> dict[str, str]:
        integers = {
            "THREADS": THREADS,
            "GROUPS": self.groups,
            "GROUP_CHANNELS": self.group_channels,
            "PIXELS": self.pixels,
            "NORM_ACTIVATION": headers.ACTIVATION_CODES[self.activation.upper()],
        }
        return headers.sources_around(SOURCE, headers.declare(integers, {"EPSILON": NORM_EPSILON}))

    def launch(self, name: str, batch: Tensor, *arguments: Tensor | int) -> None:
        blocks = headers.ceil_div(len(batch) * self.groups * headers.WARP, THREADS)
        load_kernels(self, batch.device).launch(name, (blocks, 1), THREADS, batch, *arguments)


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: NormProgram, values: Tensor, *weights: Tensor) -> Tensor:
        outputs = torch.empty_like(values)
        moments = values.new_empty(len(values), program.groups, 2)
        program.launch("norm_forward", values, *weights, len(values), outputs, moments)
        ctx.program = program
        ctx.save_for_backward(values, *weights, moments)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, *saved = ctx.saved_tensors
        results = torch.empty_like(values), values.new_empty(*values.shape[:2], 2)
        ctx.program.launch(
            "norm_backward", values, *saved, gradient.contiguous(), len(values), *results
        )
        return None, results[0], *results[1].sum(dim=0).unbind(dim=1)
