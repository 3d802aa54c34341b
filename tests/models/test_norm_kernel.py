import copy
import sys

import pytest
import torch

from bnode.models import build
from bnode.models.network.layers.norm import NormProgram
from bnode.solvers.dense import ACTIVATIONS
from bnode.solvers.runtime.nvrtc import kernel_image
from tests.solvers.fields import GPU, assert_all_close, noise


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("architecture", [75, 90])
def test_the_kernels_compile(architecture):
    image = kernel_image(NormProgram(32, 2, 36, "relu"), architecture)
    assert b"norm_forward" in image
    assert b"norm_backward" in image


def results(norm, values):
    values = values.detach().requires_grad_()
    outputs = norm(values)
    direction = noise(*outputs.shape[::-1], seed=5).to(values).permute(*range(values.ndim)[::-1])
    return outputs, *torch.autograd.grad(outputs, [values, *norm.parameters()], direction)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "groups", "activation", "fused"),
    [
        ((64, 6, 6), 32, "relu", True),
        ((64, 26, 26), 32, "none", True),
        ((3, 5, 7), 3, "tanh", True),
        ((16, 16, 16), 1, "silu", True),
        ((17, 2, 2), 1, "none", False),
        ((2, 64, 64), 1, "none", False),
        *(((15,), 3, name, True) for name in ACTIVATIONS),
    ],
)
def test_the_kernels_match_torchs_norm_in_float64(shape, groups, activation, fused):
    norm = build([{"type": "group_norm", "groups": groups, "activation": activation}], shape).layers
    for seed, weight in enumerate(norm.parameters(), start=1):
        weight.detach().copy_(noise(len(weight), seed=seed) / 2)
    values = 3 + noise(5, *shape)
    expected = results(copy.deepcopy(norm).double(), values.double())
    found = results(norm.to(GPU), values.to(GPU))
    assert ("FusedNorm" in found[0].grad_fn.name()) == fused
    assert_all_close(found, expected, 2e-5)
