import math
from itertools import pairwise

import pytest
import torch
from torch import nn

from bnode.samplers import (
    SGLD,
    ConstantSchedule,
    CosineSchedule,
    FlatWeights,
    LegacySGLD,
    PolynomialSchedule,
    Target,
)

POSITION, GRADIENT = torch.linspace(-1, 1, 5), torch.linspace(3, 1, 5)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("step_size", [0.02, torch.tensor([0.02])], ids=["number", "tensor"])
@pytest.mark.parametrize(
    ("kernel", "drift", "spread"),
    [
        pytest.param(SGLD(Target(50, 3.0)), 0.02, math.sqrt(2 * 0.02 * 3 / 50), id="sgld"),
        pytest.param(SGLD(Target(50, 0.0)), 0.02, 0.0, id="sgd at temperature 0"),
        pytest.param(LegacySGLD(), 0.01, 0.02, id="legacy"),
    ],
)
def test_a_kernel_follows_its_update_equation(kernel, drift, spread, step_size):
    state = kernel.step(kernel.init(POSITION), GRADIENT, step_size, seeded())
    noise = torch.randn(5, generator=seeded())
    torch.testing.assert_close(state.position, POSITION - drift * GRADIENT + spread * noise)


@pytest.mark.parametrize("kernel", [SGLD(Target(50)), LegacySGLD()], ids=["sgld", "legacy"])
def test_a_step_touches_neither_the_old_state_nor_the_global_generator(kernel):
    state, global_state = kernel.init(POSITION.clone()), torch.get_rng_state()
    kernel.step(state, GRADIENT, 0.1, seeded())
    assert torch.equal(state.position, POSITION)
    assert torch.equal(torch.get_rng_state(), global_state)


@pytest.mark.parametrize("arguments", [(0, 1.0), (5, -1.0), (5, math.nan), (5, math.inf)])
def test_a_target_that_is_no_density_is_refused(arguments):
    with pytest.raises(ValueError, match="must be at least"):
        Target(*arguments)


def test_a_constant_schedule_never_changes():
    assert ConstantSchedule(0.3)(1) == ConstantSchedule(0.3)(10**6) == 0.3


def test_a_polynomial_schedule_counts_steps_from_one():
    schedule = PolynomialSchedule(a=0.05, b=3, gamma=0.5)
    assert [schedule(1), schedule(97)] == pytest.approx([0.025, 0.005])


def test_a_cosine_schedule_falls_from_its_first_step_to_its_last_and_stays():
    sizes = [CosineSchedule(0.2, steps=101, final_fraction=0.1)(step) for step in range(1, 120)]
    assert [sizes[0], sizes[50], sizes[100], sizes[-1]] == pytest.approx([0.2, 0.11, 0.02, 0.02])
    assert sizes[25] == pytest.approx(0.02 + 0.18 * (1 + math.sqrt(0.5)) / 2)
    assert all(later < earlier for earlier, later in pairwise(sizes[:101]))


def test_a_cosine_schedule_of_one_step_takes_the_initial_size():
    assert CosineSchedule(0.2, steps=1)(1) == pytest.approx(0.2)


def test_writing_flat_weights_changes_the_model_but_not_its_frozen_part():
    model = nn.Linear(2, 1)
    nn.init.ones_(model.bias).requires_grad_(False)
    weights = FlatWeights(model)
    weights.values.copy_(torch.tensor([2.0, 3.0]))
    output = model(torch.tensor([10.0, 100.0]))
    assert output.item() == 321
    assert weights.gradient(output.sum()).tolist() == [10, 100]


def test_a_weight_that_the_loss_does_not_reach_is_an_error():
    model = nn.Linear(2, 1)
    with pytest.raises(RuntimeError, match="not have been used"):
        FlatWeights(model).gradient(model.weight.sum())


def test_flat_weights_refuse_mixed_dtypes():
    with pytest.raises(ValueError, match="one dtype"):
        FlatWeights(nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1).double()))
