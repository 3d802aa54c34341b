import math
import sys

import numpy as np
import pytest
import torch

from bnode.solvers.runtime.nvrtc import kernel_image
from bnode.training.chains.step_check import MetricsBuffer, StepCheckProgram, StepStatus, check_step
from tests.devices import ON_EACH_DEVICE
from tests.solvers.fields import noise


def checked(device, loss=2.0, spoil=None, solves=2, batch=7):
    given = {"gradient": noise(70_001, seed=1), "position": noise(70_001, seed=2)}
    if spoil:
        given[spoil[0]][-1] = spoil[1]
    counts = torch.arange(solves * 2 * batch, dtype=torch.int32).view(solves, 2, batch) % 11
    arguments = torch.tensor(loss), *given.values(), counts, torch.tensor(10.0)
    sound, metrics = torch.tensor(bool(spoil), device=device), torch.zeros(5, device=device)[1:]
    check_step(*(each.to(device) for each in arguments), StepStatus(metrics, sound))
    expected = loss, float(given["gradient"].double().norm()), *counts.sum(dim=(0, 2)).tolist()
    return bool(sound), metrics.tolist(), expected


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("architecture", [75, 90])
def test_the_kernels_compile(architecture):
    assert b"finish_check" in kernel_image(StepCheckProgram(), architecture)


@ON_EACH_DEVICE
@pytest.mark.parametrize(("solves", "batch"), [(0, 3), (1, 1), (3, 12_000)])
def test_a_sound_step_gets_its_metrics(device, solves, batch):
    sound, metrics, expected = checked(device, solves=solves, batch=batch)
    assert sound
    assert metrics == pytest.approx(expected, rel=1e-5)


@ON_EACH_DEVICE
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_one_wild_value_anywhere_makes_a_step_unsound(device, value):
    assert not checked(device, loss=value)[0]
    assert not checked(device, spoil=("gradient", value))[0]
    assert not checked(device, spoil=("position", value))[0]


@ON_EACH_DEVICE
@pytest.mark.parametrize("chains", [1, 40])
def test_one_unsound_chain_stops_the_count_for_the_rest_of_its_round(device, chains):
    metrics = MetricsBuffer(["step", "chain"], chains, 6, torch.empty(0, device=device).device)
    for _ in range(2):
        metrics.begin_round()
        for step in range(5):
            for chain, status in enumerate(metrics.statuses):
                status.metrics.copy_(torch.tensor([step, chain]))
                status.sound.fill_((step, chain) != (3, chains - 1))
            metrics.record_step()
            assert (int(metrics.row), bool(metrics.healthy)) == (min(step + 1, 3), step < 3)
        columns = metrics.read(3)
        np.testing.assert_array_equal([columns["chain"], columns["step"]], np.indices((chains, 3)))
