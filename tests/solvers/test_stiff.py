"""`solve` with Rodas5P."""

import math

import numpy as np
import pytest
import torch

from bnode.solvers import NonFiniteError, StepLimitError, solve
from tests.dynamics.test_stiffness import ROBERTSON_AT_1E11, VAN_DER_POL_AT_2000
from tests.solvers.fields import noise, random_field, rotated, rotation

STIFF = {"method": "rodas5p"}


def robertson(rates):
    def field(_, y):
        a, b, c = y.unbind(1)
        first, second, third = rates[0] * a, rates[1] * b**2, rates[2] * b * c
        return torch.stack([third - first, first - second - third, second], dim=1)

    return field


def test_robertson_and_van_der_pol_reach_their_reference_values():
    y0 = torch.tensor([[1.0, 0, 0]]).double()
    found = solve(robertson([0.04, 3e7, 1e4]), y0, [0, 1e11], rtol=1e-6, atol=1e-16, **STIFF)
    np.testing.assert_allclose(found.ys[-1, 0], ROBERTSON_AT_1E11, rtol=1e-5)
    assert (found.engine, found.accepted_steps.item() < 400) == ("torch", True)

    def van_der_pol(_, y):
        return torch.stack([y[:, 1], 1000 * (1 - y[:, 0] ** 2) * y[:, 1] - y[:, 0]], dim=1)

    found = solve(van_der_pol, y0.new_tensor([[2, 0]]), [0, 2000], rtol=1e-6, atol=1e-8, **STIFF)
    np.testing.assert_allclose(found.ys[-1, 0], VAN_DER_POL_AT_2000, rtol=1e-4)


def test_it_has_order_five_on_a_field_of_time():
    def error(size):
        ys = solve(
            lambda t, y: y * y * (t + 1).cos(),
            torch.full((1,), 0.5).double(),
            [0, 1],
            step_size=size,
            **STIFF,
        ).ys
        return abs(ys[-1].item() - 1 / (2 + math.sin(1) - math.sin(2)))

    assert math.log2(error(0.05) / error(0.025)) == pytest.approx(5, abs=0.3)


def test_its_gradient_matches_finite_differences():
    def end(logs, y0):
        field = robertson(logs.exp())
        return solve(field, y0, [0, 1, 100], rtol=1e-7, atol=1e-12, **STIFF).ys[1:].log().sum()

    logs, y0 = torch.tensor([0.04, 3e7, 1e4]).double().log(), torch.tensor([[1, 0, 0.01]]).double()
    (gradient,) = torch.autograd.grad(end(logs.requires_grad_(), y0), logs)
    with torch.no_grad():
        slopes = [(end(logs + it, y0) - end(logs - it, y0)) / 2e-3 for it in 1e-3 * torch.eye(3)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-3)


@pytest.mark.parametrize("times", [[0, 0.5, 3], [2, 1.5, -1]], ids=["forward", "backward"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_every_output_matches_the_exact_solution(times, mode):
    field, y0 = rotation(), noise(3, 2)
    with mode():
        ys = solve(field, y0, times, rtol=1e-5, atol=1e-5, **STIFF).ys
    torch.testing.assert_close(
        ys.double(), torch.stack([rotated(y0, t - times[0]) for t in times]), atol=2e-4, rtol=0
    )


def test_an_output_of_a_fast_state_is_as_exact_as_a_step():
    times = torch.linspace(0, 20, 9).double()
    ys = solve(
        lambda t, y: -1e6 * (y - t.sin()) + t.cos(), times[:1], times, smooth=True, **STIFF
    ).ys
    torch.testing.assert_close(ys[:, 0], times.sin(), atol=1e-5, rtol=0)


def test_a_sample_has_the_same_result_alone_as_in_a_batch():
    field, y0 = random_field().double(), noise(3, 3).double() * torch.tensor([[1], [10], [0.1]])
    together, alone = (solve(field, each, [0, 2], **STIFF).ys[-1, 0] for each in (y0, y0[:1]))
    torch.testing.assert_close(together, alone)


def test_failures_and_options_are_named():
    y0 = torch.ones(2, 1)
    with pytest.raises(StepLimitError):
        solve(lambda _, y: y, y0, [0, 9], max_steps=2, **STIFF)
    with pytest.raises(NonFiniteError, match="initial state"):
        solve(lambda _, y: y, y0 * math.nan, [0, 1], **STIFF)
    with pytest.raises(ValueError, match="mixes samples"):
        solve(lambda _, y: y.flip(0) * y, noise(2, 1), [0, 1], **STIFF)
    for options in ({"checkpoint": True}, {"adjoint": "backsolve"}, {"engine": "fused"}):
        with pytest.raises(ValueError, match="rodas5p"):
            solve(lambda _, y: y, y0, [0, 1], **STIFF, **options)
