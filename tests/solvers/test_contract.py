"""What every engine promises of a solve that succeeds.

The states are float32, the fused engine's only type. Solves at a tolerance of 1e-5 are compared
with exact answers at 2e-4, which leaves room for the local errors of some tens of steps.
"""

import math

import pytest
import torch

from tests.solvers.fields import (
    assert_all_close,
    gradients,
    growth,
    noise,
    random_field,
    relative_error,
    rotated,
    rotation,
    written_field,
)

TIGHT = {"rtol": 1e-5, "atol": 1e-5}


@pytest.mark.parametrize(
    "times",
    [[0, 3], [3, 0], [-1, -0.99, -0.98, 0.3, 2], [2, 1.5, -0.25, -1], [1e6, 1e6 + 1, 1e6 + 3]],
    ids=["forward", "backward", "dense", "dense-backward", "far-from-zero"],
)
def test_every_output_matches_the_exact_solution(engine, times):
    y0 = noise(3, 2)
    ys = engine(rotation(), y0, times, **TIGHT).ys
    assert ys.dtype == y0.dtype
    assert torch.equal(ys[0].cpu(), y0)
    assert_all_close(ys, [rotated(y0, time - times[0]) for time in times], 2e-4)


@pytest.mark.parametrize("times", [[1, 2, 3], [3, 2, -2]])
@pytest.mark.parametrize("options", [TIGHT, {"step_size": 0.4}], ids=["adaptive", "fixed"])
def test_the_field_sees_the_callers_time(engine, times, options):
    slope_is_time = written_field(([[0.0, 1.0]], [0.0], "none"), time_input=True)
    ys = engine(slope_is_time, torch.zeros(1, 1), times, **options).ys
    exact = [(time**2 - times[0] ** 2) / 2 for time in times]
    assert ys.flatten().tolist() == pytest.approx(exact, abs=1e-4)


def test_more_outputs_change_neither_the_steps_nor_the_end(engine):
    field, y0 = random_field(), noise(3, 3)
    bare, dense = (engine(field, y0, torch.linspace(0, 2, count)) for count in (2, 50))
    assert torch.equal(dense.nfe, bare.nfe)
    assert torch.equal(dense.ys[-1], bare.ys[-1])


@pytest.mark.parametrize("options", [TIGHT, {"step_size": 0.4}], ids=["adaptive", "fixed"])
def test_outputs_a_rounding_error_apart_are_all_returned(engine, options):
    times = [-1, 0.3, 0.1 + 0.2, 0.5, 0.5 + 2e-16, 1 - 1e-16, 1]
    y0 = noise(1, 2)
    ys = engine(rotation(), y0, times, **options).ys
    assert_all_close(ys, [rotated(y0, time + 1) for time in times], 1e-3)


@pytest.mark.parametrize("end", [0.75, -0.75, 2**-20])
def test_the_solve_lands_on_the_end_and_never_looks_past_it(engine, end):
    """The slope is 1 up to the end, and overflows at any later time."""
    steep = math.copysign(2.0**100, end)
    cliff = written_field(
        ([[0.0, steep]], [-steep * end], "relu"), ([[steep]], [1.0], "none"), time_input=True
    )
    solution = engine(cliff, torch.zeros(1, 1), [0, end])
    assert solution.ys[-1].item() == pytest.approx(end, rel=1e-5)
    assert solution.rejected_steps.item() == 0


@torch.no_grad()
def test_a_state_at_rest_stays_there(engine):
    solution = engine(rotation(), torch.zeros(2, 2), [0, 1, 100])
    assert not solution.ys.any()
    assert solution.accepted_steps.max() < 12


def test_statistics_count_each_samples_steps_and_calls(engine):
    kink = written_field(
        ([[0.0, 100.0]], [-50.0], "relu"), ([[1.0]], [0.0], "none"), time_input=True
    )
    solution = engine(kink, noise(3, 1), [0, 1], **TIGHT)
    for counts in (solution.nfe, solution.accepted_steps, solution.rejected_steps):
        assert (counts.shape, counts.dtype, counts.device) == (
            (3,),
            torch.int32,
            solution.ys.device,
        )
        assert counts.min() > 0
    setup_calls = 3 if engine.name == "torchdiffeq" else 2
    attempts = solution.accepted_steps + solution.rejected_steps
    assert torch.equal(solution.nfe, setup_calls + 6 * attempts)


@pytest.mark.parametrize(("end", "step_size", "count"), [(1, 0.1, 10), (-1, 0.3, 4), (0.1, 5, 1)])
def test_fixed_steps_are_equal_and_ignore_the_tolerance(engine, end, step_size, count):
    y0 = noise(2, 2)
    solution = engine(rotation(), y0, [0, end], step_size=step_size, rtol=0, atol=1e-12)
    assert solution.accepted_steps.tolist() == [count] * 2
    assert solution.rejected_steps.tolist() == [0] * 2
    calls = 4 * count if engine.name == "torchdiffeq" else 1 + 6 * count
    assert solution.nfe.tolist() == [calls] * 2
    assert relative_error(solution.ys[-1], rotated(y0, end)) < 1e-4


def test_a_sample_gets_the_same_answer_alone_or_beside_a_hard_one(per_sample_engine):
    # One product a slope, so that the batch's size cannot change any rounding.
    field, times = growth(3.0), [0, 0.4, 2]
    y0 = torch.tensor([[1e-9], [1.0], [0.0], [-1e-6]])
    together = per_sample_engine(field, y0, times, rtol=1e-5)
    assert len(together.nfe.unique()) > 2
    for sample in range(len(y0)):
        alone = per_sample_engine(field, y0[sample, None], times, rtol=1e-5)
        assert alone.nfe[0] == together.nfe[sample]
        torch.testing.assert_close(alone.ys[:, 0], together.ys[:, sample], rtol=1e-6, atol=0)


@pytest.mark.parametrize("options", [{}, {"step_size": 0.25}], ids=["adaptive", "fixed"])
def test_every_weight_gets_a_gradient(engine, options):
    field, y0 = random_field(), noise(4, 3).requires_grad_()
    for gradient in gradients(engine(field, y0, [0, 1], **options).ys[-1], y0, field):
        assert gradient.isfinite().all()
        assert gradient.ne(0).all()


@pytest.mark.parametrize("end", [2, -2])
def test_gradients_match_the_exact_solutions(engine, end):
    field, y0 = growth(0.5), noise(3, 1).requires_grad_()
    actual = gradients(engine(field, y0, [0, end / 3, end], **TIGHT).ys, y0, field)
    rate, bias = (parameter.cpu() for parameter in field.parameters())
    factors = (rate * torch.tensor([0, end / 3, end])[:, None, None]).exp()
    assert_all_close(actual, gradients(factors * y0 + bias / rate * (factors - 1), y0, field), 2e-4)


def test_weights_swapped_in_by_functional_call_get_their_gradients(engine):
    field, y0 = random_field().to(engine.device), noise(2, 3).requires_grad_()
    block = torch.nn.ModuleDict({"field": random_field(gain=0.0)})
    block.forward = lambda state: engine(block.field, state, [0, 1]).ys
    weights = {f"field.{name}": weight for name, weight in field.named_parameters()}
    actual = gradients(torch.func.functional_call(block, weights, y0), y0, field)
    assert_all_close(actual, gradients(engine(field, y0, [0, 1]).ys, y0, field), 1e-6)


def test_nothing_is_recorded_without_grad(engine):
    with torch.no_grad():
        assert not engine(random_field(), noise(2, 3), [0, 1]).ys.requires_grad
