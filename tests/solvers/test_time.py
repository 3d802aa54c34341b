"""The time that a field is given, and fields that are awkward at their first instant."""

import math

import pytest
import torch
from torch import nn

from bnode.solvers import NonFiniteError, SolverError, StepUnderflowError, solve
from tests.solvers.fields import noise, random_field
from tests.solvers.test_stops import ADAPTIVE, FIXED, each_of

UNIX_TIME = 1.7e9


class Scaled(nn.Module):
    """A rate of `gain` times a function of t."""

    def __init__(self, function, gain=1.0):
        super().__init__()
        self.function, self.gain = function, nn.Parameter(torch.tensor(gain))

    def forward(self, t, y):
        return self.gain * self.function(t)


def test_a_float32_state_far_from_time_zero_is_right_by_default():
    ys = solve(lambda t, y: t.cos(), torch.zeros(1), [UNIX_TIME, UNIX_TIME + 2]).ys
    assert ys.dtype == torch.float32
    assert ys[-1].item() == pytest.approx(-1.45060, abs=1e-4)


@each_of(ADAPTIVE + FIXED)
@pytest.mark.parametrize("direction", [1, -1])
def test_every_method_and_adjoint_gives_the_exact_time(options, direction):
    field, times = Scaled(torch.cos), [UNIX_TIME + direction * lapse for lapse in (0, 0.7, 2)]
    ys = solve(field, torch.zeros(1), times, rtol=1e-5, **options).ys
    ys[-1].backward()
    exact = [math.sin(time) - math.sin(UNIX_TIME) for time in times]
    assert (ys.dtype, field.gain.grad.dtype) == (torch.float32, torch.float32)
    assert ys.flatten().tolist() == pytest.approx(exact, abs=1e-4)
    assert field.gain.grad.item() == pytest.approx(exact[-1], abs=1e-4)


@pytest.mark.parametrize("method", ["tsit5", "dopri5"])
def test_time_is_exact_late_in_a_long_span_too(method):
    """Between 1e6 and 1e6 + 1, float32 has only 16 times."""

    def late(t, y):
        return (t - 1e6).clamp(min=0).sin()

    ys = solve(late, torch.zeros(1), [0, 1e6 + 1], method=method, rtol=1e-5, atol=1e-7).ys
    assert ys[-1].item() == pytest.approx(1 - math.cos(1), rel=1e-3)


def network_of_time():
    """A field as tutorials write it, which cannot take a float64 t."""
    layers = random_field()
    return layers, lambda t, y: layers[1](layers[0](torch.cat([y, t[:, None]], dim=1)))


@pytest.mark.parametrize("method", ["tsit5", "dopri5"])
def test_a_field_that_takes_only_float32_times_gets_them(method):
    dense, plain = network_of_time()
    actual, expected = (
        solve(field, noise(2, 3), [100, 100.5, 101], method=method, rtol=1e-5).ys
        for field in (plain, dense)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("field", network_of_time(), ids=["dense", "function"])
def test_float32_times_that_cannot_resolve_the_span_are_refused(field):
    with pytest.raises(ValueError, match=r"only as torch\.float32.*Count time from the start"):
        solve(field, noise(2, 3), [UNIX_TIME, UNIX_TIME + 2])


@pytest.mark.parametrize("method", ["dopri5", "dopri8", "bosh3"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("direction", [1, -1])
def test_backsolve_takes_a_root_of_time_from_zero(method, dtype, direction):
    field = Scaled(lambda t: (direction * t).sqrt(), gain=1.5).to(dtype)
    backsolved, discrete = (
        torch.autograd.grad(
            solve(
                field, torch.zeros(1, dtype=dtype), [0, direction], method=method, rtol=1e-5, **how
            ).ys[-1],
            field.gain,
        )[0].item()
        for how in ({"adjoint": "backsolve"}, {})
    )
    assert [backsolved, discrete] == pytest.approx([direction * 2 / 3] * 2, rel=1e-3)


def test_a_failure_of_the_backward_solve_is_blamed_on_the_adjoint():
    """y′ = -y³ decays, and solved backward from a slightly wrong end it blows up."""

    class Cubic(nn.Module):
        def forward(self, t, y):
            return -(y**3)

    y0 = torch.full((1,), 1e3, dtype=torch.float64, requires_grad=True)
    end = solve(Cubic(), y0, [0, 1], method="dopri5", adjoint="backsolve").ys[-1]
    with pytest.raises(SolverError, match=r"forward solve succeeded.*use the discrete adjoint"):
        end.backward()


def test_float64_is_not_advised_in_float64():
    with pytest.raises(StepUnderflowError, match="blows up") as caught:
        solve(lambda t, y: y**2, torch.ones(1).double(), [0, 2])
    assert "solve in float64" not in str(caught.value)


def test_a_field_with_no_slope_at_the_start_says_so():
    with pytest.raises(NonFiniteError, match=r"sample 1 at t = 3.*root outside its domain"):
        solve(lambda t, y: y.sqrt(), torch.tensor([1.0, -1.0]), [3, 4])
