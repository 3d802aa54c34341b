"""What every engine promises of a solve that fails."""

import math
import re

import pytest
import torch

from bnode.solvers import NonFiniteError, StepLimitError, StepUnderflowError
from tests.solvers.fields import growth, noise, random_field, rotation, written_field

STEPPING = pytest.mark.parametrize("options", [{}, {"step_size": 0.1}], ids=["adaptive", "fixed"])


def assert_names_sample_and_time(error, sample, earliest, latest):
    assert error.sample == sample
    assert earliest <= error.time <= latest
    assert f"for sample {sample} at t = {error.time:.6g}: {error.cause}" in str(error)


@pytest.mark.parametrize("end", [105, -95])
def test_the_step_limit_holds_in_both_directions(engine, end):
    y0 = torch.tensor([[0.0, 0.0], [1.0, 1.0]])
    with pytest.raises(StepLimitError, match=r"all 20 steps.*raise max_steps") as caught:
        engine(rotation(10.0), y0, [5, end], max_steps=20)
    assert_names_sample_and_time(
        caught.value, 1, *sorted([5 + (end - 5) / 1e3, 5 + (end - 5) / 10])
    )


def test_the_step_limit_allows_exactly_that_many_tries(engine):
    field, y0 = rotation(3.0), noise(1, 2)
    solution = engine(field, y0, [0, 1, 2])
    tries = int(solution.accepted_steps + solution.rejected_steps)
    assert torch.equal(engine(field, y0, [0, 1, 2], max_steps=tries).ys, solution.ys)
    with pytest.raises(StepLimitError):
        engine(field, y0, [0, 1, 2], max_steps=tries - 1)


def test_a_jump_too_sharp_for_float32_is_an_underflow_where_it_happens(engine):
    """The slope leaps from 0 to 2^30 within one rounding error of t = 1."""
    jump = written_field(
        ([[0.0, 2.0**60]], [-(2.0**60)], "tanh"), ([[2.0**29]], [2.0**29], "none"), time_input=True
    )
    with pytest.raises(StepUnderflowError, match="float32") as caught:
        engine(jump, torch.tensor([[1e15], [0.0]]), [0, 2], rtol=1e-6)
    assert_names_sample_and_time(caught.value, 1, 0.999, 1.0)


@STEPPING
def test_an_overflow_names_its_sample_and_time(engine, options):
    y0 = torch.tensor([[0.0], [1e-9], [1e35]])
    with pytest.raises(NonFiniteError, match="NaN or infinite") as caught:
        engine(growth(1.0), y0, [0, 10], **options)
    # The exact solution overflows at t = 8.13; a stage's sum, up to 13 times larger, does sooner.
    assert_names_sample_and_time(caught.value, 2, 4, 8.3)


@STEPPING
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["0.weight", "1.bias"])
def test_a_non_finite_weight_is_named_before_its_symptoms(engine, options, name, value):
    field = random_field(activations=("relu", "none"))
    field.get_parameter(name).data.fill_(value)
    with pytest.raises(NonFiniteError, match=re.escape(f"parameter {name} is not finite")):
        engine(field, noise(2, 3), [0, 1], **options)


@STEPPING
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_non_finite_initial_state_is_named(engine, options, value):
    y0 = noise(3, 3)
    y0[1, 2] = value
    with pytest.raises(NonFiniteError, match="initial state is not finite") as caught:
        engine(random_field(), y0, [2, 3], **options)
    assert_names_sample_and_time(caught.value, 1, 2, 2)


def test_a_trial_step_that_overflows_is_retried_and_spoils_no_gradient(engine):
    """y decays to 0 from above. Below -2^-10, where only too long a step goes, the slope is ∞."""
    steep = 2.0**100
    field = written_field(
        ([[1.0], [-steep]], [1.0, -steep / 2**10], "relu"), ([[-1.0, steep]], [1.0], "none")
    )
    y0 = torch.tensor([[1.0], [0.5]], requires_grad=True)
    solution = engine(field, y0, [0, 12], atol=1e-2)
    assert solution.rejected_steps.min() > 0
    assert solution.ys[-1].abs().max() < 1e-2
    solution.ys[-1].sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (y0, *field.parameters()))


def test_a_model_can_add_its_layer_to_the_message():
    error = StepLimitError("it used all 5 steps.", 3, 0.25)
    error.layer = "model.layers[7]"
    assert "in model.layers[7] failed for sample 3 at t = 0.25: it used all" in str(error)
