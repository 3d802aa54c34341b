import sys

import pytest
import torch

from bnode.solvers.runtime.nvrtc import kernel_image
from bnode.training.chains.batches import INPUT_TYPES, GatherProgram, gather
from tests.devices import ON_EACH_DEVICE
from tests.solvers.fields import noise


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("input_type", INPUT_TYPES.values())
def test_the_kernel_compiles(input_type):
    assert b"gather_batch" in kernel_image(GatherProgram(input_type, 784, 2), 75)


@ON_EACH_DEVICE
@pytest.mark.parametrize(
    ("inputs", "labels"),
    [
        (noise(9, 3, 31, 29).mul(80).abs().clamp(max=255).byte(), torch.arange(9)),
        (noise(9, 1).float(), noise(9, 300).double()),
        (noise(9, 2).double() + 1.7e9, torch.arange(9)),
    ],
    ids=["images", "values", "timestamps"],
)
def test_a_batch_is_the_examples_at_one_row_of_indices(device, inputs, labels):
    indices, row = torch.tensor([[0, 1, 2, 3], [8, 0, 5, 8], [4, 5, 6, 7]]), torch.tensor([1])
    batch = gather(*(each.to(device) for each in (inputs, labels, indices, row)))
    floats = inputs if inputs.is_floating_point() else inputs.float()
    expected = floats[indices[1]], labels[indices[1]]
    torch.testing.assert_close([part.cpu() for part in batch], list(expected), rtol=0, atol=0)
