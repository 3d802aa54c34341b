"""Gradients of states that do not move, and so say nothing about the steps that they need."""

import math

import pytest
import torch

from bnode.solvers import DenseField, solve
from tests.solvers.fields import GPU, noise, random_field

WAYS = [{}, {"checkpoint": True}, *({"method": each} for each in ("dopri5", "dopri8", "bosh3"))]


def gradient(field, y0, times=(0, 1), **options):
    """That of the sum of the last state, by the first."""
    y0 = torch.tensor(y0, requires_grad=True)
    return torch.autograd.grad(solve(field, y0, times, **options).ys[-1].sum(), y0)[0]


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_growth_from_zero(options):
    found = gradient(lambda t, y: 5 * y, [[0.0]], **options)
    assert found.item() == pytest.approx(math.exp(5), rel=0.01)


@pytest.mark.parametrize("distance", [0.0, 1e-6, 1e-5, 1e-4])
def test_growth_from_near_an_equilibrium(distance):
    found = gradient(lambda t, y: 5 * (y - 1), [[1 + distance]])
    assert found.item() == pytest.approx(math.exp(5), rel=0.01)


@pytest.mark.parametrize(
    ("field", "y0", "times", "expected"),
    [
        (lambda t, y: -20 * y, [0.0], [0, 1], [0]),
        (lambda t, y: -5 * y, [0.0], [1, 0.5, 0], [math.exp(5)]),
        (lambda t, y: 10 * t[:, None] * y, [0.0], [0, 1], [math.exp(5)]),
        (lambda t, y: y * torch.tensor([-0.1, 5]), [1.0, 0], [0, 1], [math.exp(-0.1), math.exp(5)]),
        (
            lambda t, y: torch.stack([y[:, 1], -y[:, 0].sin()], dim=1),
            [0.0, 0],
            [0, 10],
            [math.cos(10) - math.sin(10), math.cos(10) + math.sin(10)],
        ),
    ],
    ids=["stable", "backward", "timed", "one component", "hanging pendulum"],
)
def test_other_equilibria(field, y0, times, expected):
    assert gradient(field, [y0], times)[0].tolist() == pytest.approx(expected, rel=0.01, abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=pytest.mark.gpu)])
def test_the_gradient_of_a_weight(device):
    field = DenseField([1, 1], ["none"]).to(device)
    weight, bias = field.parameters()
    torch.nn.init.constant_(weight, 5)
    torch.nn.init.zeros_(bias)
    solve(field, torch.zeros(3, 1, device=device), [0, 1]).ys[-1].mean().backward()
    assert bias.grad.item() == pytest.approx((math.exp(5) - 1) / 5, rel=0.01)


def test_a_jacobian_by_torch_func():
    jacobian = torch.func.jacrev(lambda y0: solve(lambda t, y: 5 * y, y0, [0, 1]).ys[-1])
    assert jacobian(torch.zeros(1, 1)).item() == pytest.approx(math.exp(5), rel=0.01)


def test_a_resting_sample_changes_nothing_for_the_others():
    y0 = torch.tensor([[1.0], [0.0]], dtype=torch.float64, requires_grad=True)
    both, alone = (solve(lambda t, y: 5 * y.sin(), each, [0, 0.3, 1]) for each in (y0, y0[:1]))
    torch.testing.assert_close(both.ys[:, :1], alone.ys, rtol=1e-4, atol=0)
    assert both.accepted_steps[0] == alone.accepted_steps[0]


@pytest.mark.parametrize("resting", [0, 1])
def test_a_solve_whose_steps_suit_its_gradient_is_not_repeated(resting):
    network, calls = random_field(), []

    def field(t, y):
        calls.append(torch.is_grad_enabled() and y.grad_fn is not None)
        return network(t, y) * (torch.arange(3) >= resting)

    solution = solve(field, noise(1, 3).requires_grad_(), [0, 1])
    assert sum(calls) <= solution.nfe.item() + 3
