"""`bnode.odeint` beside torchdiffeq's, for each kind of call that its manual shows."""

import math

import pytest
import torch
import torchdiffeq
from torch import nn
from torch.testing import assert_close

import bnode
from bnode.solvers import solve

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
FIXED = ("euler", "midpoint", "heun2", "heun3", "rk4", "explicit_adams", "implicit_adams")
ADAPTIVE = (None, "dopri8", "dopri5", "bosh3", "fehlberg2", "adaptive_heun")


def double(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


class Mixing(nn.Module):
    """Every value of the state moves every other, so that no axis can pass for a batch."""

    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(double(0.7))

    def forward(self, t, y):
        assert t.shape == ()
        if isinstance(y, tuple):
            return -self.rate * y[0] * y[1].sum(), torch.cos(t) * y[0].mean() - y[1]
        return torch.sin(t) * y.mean() - self.rate * y


def outcome(odeint, shapes, times=(0.2, 0.5, 1.3), **settings):
    """The states, and the gradients of a loss by the start, the times and the field's weight."""
    parts = [torch.linspace(0.5, 1, math.prod(it)).double().reshape(it) for it in shapes]
    parts, field, t = [part.requires_grad_() for part in parts], Mixing(), double(times)
    found = odeint(field, tuple(parts) if parts[1:] else parts[0], t, **settings)
    states = found if parts[1:] else (found,)
    assert [it.shape for it in states] == [(len(t), *shape) for shape in shapes]
    loss = sum(it.square().sum() for it in states)
    return states, torch.autograd.grad(loss, [*parts, t, field.rate])


@pytest.mark.parametrize("name", ["odeint", "odeint_adjoint"])
@pytest.mark.parametrize("method", [*FIXED, *ADAPTIVE])
def test_its_own_methods_give_torchdiffeqs_values_and_gradients_to_the_bit(name, method):
    settings = {"method": method, "rtol": 1e-4, "atol": 1e-6}
    settings["options"] = {"step_size": 0.1} if method in FIXED else None
    ours, theirs = (outcome(getattr(it, name), [(2, 3)], **settings) for it in (bnode, torchdiffeq))
    assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["odeint", "odeint_adjoint"])
@pytest.mark.parametrize("shapes", [[()], [(3,)], [(2, 1, 3)], [(2,), (3, 2)]])
@pytest.mark.parametrize("times", [(0.2, 0.5, 1.3), (1.0, 0.4, -0.1)])
def test_tsit5_agrees_with_dopri5_for_any_state_in_either_direction(name, shapes, times):
    ours = outcome(getattr(bnode, name), shapes, times, method="tsit5", **TIGHT)
    theirs = outcome(getattr(torchdiffeq, name), shapes, times, **TIGHT)
    assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


def test_tsit5_takes_and_interpolates_the_step_that_solve_does():
    y0, times = torch.tensor([[1.0, 2.0]]).double(), torch.tensor([0, 0.1, 0.35, 0.5]).double()
    one_step = {"first_step": 0.5, "min_step": 0.5}
    ours = bnode.odeint(lambda _, y: -y * y, y0, times, method="tsit5", options=one_step)
    assert_close(ours, solve(lambda _, y: -y * y, y0, times, step_size=0.5).ys, rtol=0, atol=1e-13)
    assert (ours[-1] - y0 / (1 + 0.5 * y0)).abs().max() > 1e-6


def test_tsit5_has_the_adaptive_options_and_the_callbacks():
    class Dosed(nn.Module):
        def forward(self, t, y):
            return torch.full_like(y, 100.0 * bool(1 < t < 1.01))

        def callback_accept_step(self, t0, y0, dt):
            steps.append(dt.item())

    steps = []
    options = {"jump_t": double([1, 1.01]).detach(), "max_step": 0.5, "norm": torch.linalg.norm}
    ys = bnode.odeint(Dosed(), double([0.0]), double([0, 3]), method="tsit5", options=options)
    assert ys[-1].item() == pytest.approx(1)
    assert max(steps) == pytest.approx(0.5)


def test_the_adjoint_takes_its_own_method_norm_and_parameters():
    rate, y0 = double(0.7), double([2.0])
    backward = {"adjoint_method": "tsit5", "adjoint_options": {"norm": "seminorm"}}
    ys = bnode.odeint_adjoint(
        lambda _, y: -rate * y, y0, double([0, 1.5]), adjoint_params=(rate,), **backward
    )
    (gradient,) = torch.autograd.grad(ys[-1].sum(), rate)
    assert float(gradient) == pytest.approx(-3 * math.exp(-1.05), rel=1e-5)


@pytest.mark.parametrize("name", ["odeint", "odeint_adjoint"])
@pytest.mark.parametrize("method", ["dopri5", "tsit5"])
def test_a_ball_lands_when_it_should_and_the_time_has_a_gradient(name, method):
    class Falling(nn.Module):
        def forward(self, t, state):
            return state[1], torch.full_like(state[1], -10.0)

    height, settings = double([20.0]), {"method": method, "event_fn": lambda _, state: state[0]}
    start, odeint = (height, double([0.0])), getattr(bnode, name)
    assert odeint(Falling(), start, double([0, 1]), **settings)[0].item() == pytest.approx(2)
    time, (_, speeds) = bnode.odeint_event(
        Falling(), start, double(0.0), odeint_interface=odeint, **settings
    )
    assert (time.item(), speeds[-1].item()) == pytest.approx((2, -20))
    assert float(*torch.autograd.grad(time, height)) == pytest.approx(1 / 20)
