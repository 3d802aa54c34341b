import math
from itertools import pairwise

import pytest
import torch
from torch import nn

from bnode.samplers import (
    BAOA,
    PSGLD,
    SGHMC,
    SGLD,
    SGNHT,
    ConstantSchedule,
    CosineSchedule,
    CyclicalSchedule,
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


def test_psgld_first_divides_by_the_size_of_each_gradient():
    kernel = PSGLD(Target(50, 3.0), epsilon=0.5)
    state = kernel.step(kernel.init(POSITION), GRADIENT, 0.02, seeded())
    sizes, noise = 0.02 / (0.5 + GRADIENT), torch.randn(5, generator=seeded())
    expected = POSITION - sizes * GRADIENT + (2 * sizes * 3 / 50).sqrt() * noise
    torch.testing.assert_close(state.position, expected)


def test_sghmc_at_temperature_0_is_torchs_sgd_with_momentum():
    kernel, theirs = SGHMC(Target(50, 0.0), friction=0.2), POSITION.clone().requires_grad_()
    state, optimiser = kernel.init(POSITION), torch.optim.SGD([theirs], lr=0.05, momentum=0.8)
    for _ in range(30):
        state = kernel.step(state, state.position.sin(), 0.05, seeded())
        theirs.grad = theirs.detach().sin()
        optimiser.step()
    torch.testing.assert_close(state.position, theirs.detach())


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: SGHMC(Target(5), friction=0), "friction must be above 0"),
        (lambda: BAOA(Target(5), friction=1.5), "at most 1"),
        (lambda: PSGLD(Target(5), adaptation=math.nan), "adaptation must be"),
        (lambda: SGNHT(Target(5, 0.0)), "temperature above 0"),
    ],
)
def test_settings_that_sample_nothing_are_refused(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


@pytest.mark.parametrize(
    "kernel",
    [*(sampler(Target(50)) for sampler in (SGLD, PSGLD, SGHMC, SGNHT, BAOA)), LegacySGLD()],
    ids=lambda kernel: type(kernel).__name__,
)
def test_a_step_touches_neither_the_old_state_nor_the_global_generator(kernel):
    state = kernel.step(kernel.init(POSITION), GRADIENT, 0.1, seeded())
    copies, global_state = [part.clone() for part in state], torch.get_rng_state()
    kernel.step(state, GRADIENT, 0.1, seeded())
    assert all(map(torch.equal, state, copies))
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


def test_a_cyclical_schedule_repeats_the_cosine():
    cyclical, cosine = CyclicalSchedule(0.2, cycle_steps=7), CosineSchedule(0.2, steps=7)
    assert list(map(cyclical, range(1, 22))) == 3 * list(map(cosine, range(1, 8)))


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
