"""Fields that only the PyTorch engines take: plain functions, on states of any shape."""

import math

import pytest
import torch

from bnode.solvers import NonFiniteError, StepUnderflowError, solve
from tests.solvers.fields import noise, random_field

METHODS = [{"method": name} for name in ("tsit5", "dopri5", "dopri8", "bosh3")]
METHODS += [{"method": name, "step_size": 0.07} for name in ("tsit5", "rk4")]
EVERY_METHOD = pytest.mark.parametrize(
    "options", METHODS, ids=lambda options: "-".join(map(str, options.values()))
)


@EVERY_METHOD
@pytest.mark.parametrize("shape", [(3,), (2, 3, 4, 4)])
def test_a_state_may_have_any_shape(options, shape):
    y0 = noise(*shape)
    ys = solve(lambda t, y: -y, y0, [0, 0.5, 1], rtol=1e-6, **options).ys
    exact = torch.stack([y0 * math.exp(-time) for time in (0, 0.5, 1)])
    torch.testing.assert_close(ys, exact, rtol=1e-3, atol=0)


@EVERY_METHOD
@pytest.mark.parametrize("times", [(0.1, 0.7), (0.7, -0.1), (0.0, 1e-9)])
def test_every_call_is_counted_and_inside_the_span(options, times):
    seen = []

    def field(time, state):
        assert (time.shape, time.dtype) == ((1,), torch.float64)
        seen.append(time.item())
        return -state

    solution = solve(field, torch.ones(1, 2).double(), times, **options)
    assert solution.nfe.item() == len(seen)
    assert min(times) <= min(seen) <= max(seen) <= max(times)
    assert seen[-1] == pytest.approx(times[-1], rel=1e-14)


@EVERY_METHOD
def test_a_field_that_returns_nan_is_still_given_real_times(options):
    def field(time, state):
        assert time.isfinite().all()
        return state * math.nan

    with pytest.raises(NonFiniteError, match="NaN or infinite"):
        solve(field, torch.ones(1, 1), [0, 1], **options)


@pytest.mark.parametrize("method", ["tsit5", "dopri5"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_blow_up_is_reported_where_it_happens(method, sign):
    y0 = sign * torch.tensor([[0.1], [2.0]])
    with pytest.raises(StepUnderflowError, match="blows up") as caught:
        solve(lambda t, y: y**2, y0, [0, sign], method=method)
    assert caught.value.sample == 1
    assert caught.value.time == pytest.approx(sign * 0.5, abs=1e-3)


def test_a_network_predicts_the_same_alone_or_in_any_batch():
    field = random_field(gain=3.0).double()
    y0 = noise(5, 3).double() * torch.logspace(-2, 2, 5)[:, None]
    together = solve(field, y0, [0, 1, 2])
    assert len(together.nfe.unique()) > 2
    for sample in range(len(y0)):
        alone = solve(field, y0[sample, None], [0, 1, 2])
        assert alone.nfe[0] == together.nfe[sample]
        torch.testing.assert_close(alone.ys[:, 0], together.ys[:, sample], rtol=1e-9, atol=1e-9)


def test_easy_samples_do_not_dilute_a_hard_ones_tolerance_in_torchdiffeq():
    y0 = torch.zeros(200, 1).double()
    y0[0] = 1
    alone, together = (
        solve(lambda t, y: 3 * y, batch, [0, 2], method="dopri5").ys[-1, 0].item()
        for batch in (y0[:1], y0)
    )
    assert abs(together - math.exp(6)) <= 1.5 * abs(alone - math.exp(6))
