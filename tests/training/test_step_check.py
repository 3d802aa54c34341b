import math
import sys

import pytest
import torch

from bnode.solvers.runtime.nvrtc import kernel_image
from bnode.training.chains.step_check import ReviewProgram, Verdict, review
from tests.devices import ON_EACH_DEVICE
from tests.solvers.fields import noise


def reviewed(device, loss=2.0, spoil=None, solves=2, batch=7):
    given = {"gradient": noise(70_001, seed=1), "position": noise(70_001, seed=2)}
    if spoil:
        given[spoil[0]][-1] = spoil[1]
    counts = torch.arange(solves * 2 * batch, dtype=torch.int32).view(solves, 2, batch) % 11
    arguments = torch.tensor(loss), *given.values(), counts, torch.tensor(10.0)
    sound, metrics = torch.tensor(bool(spoil), device=device), torch.zeros(5, device=device)[1:]
    review(*(each.to(device) for each in arguments), Verdict(metrics, sound))
    expected = loss, float(given["gradient"].double().norm()), *counts.sum(dim=(0, 2)).tolist()
    return bool(sound), metrics.tolist(), expected


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("architecture", [75, 90])
def test_the_kernels_compile(architecture):
    assert b"review_verdict" in kernel_image(ReviewProgram(), architecture)


@ON_EACH_DEVICE
@pytest.mark.parametrize(("solves", "batch"), [(0, 3), (1, 1), (3, 12_000)])
def test_a_sound_step_gets_its_metrics(device, solves, batch):
    sound, metrics, expected = reviewed(device, solves=solves, batch=batch)
    assert sound
    assert metrics == pytest.approx(expected, rel=1e-5)


@ON_EACH_DEVICE
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_one_wild_value_anywhere_makes_a_step_unsound(device, value):
    assert not reviewed(device, loss=value)[0]
    assert not reviewed(device, spoil=("gradient", value))[0]
    assert not reviewed(device, spoil=("position", value))[0]
