"""Fields in which one sample's slope depends on another sample."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from bnode.solvers import solve
from tests.devices import ON_EACH_DEVICE
from tests.solvers.fields import noise, random_field


class Autonomous(nn.Sequential):
    def forward(self, t, y):
        return super().forward(y)


def oscillator(t, y):
    return torch.stack([y[1], -y[0]])


def normed_dense_field():
    field = random_field()
    field.insert(1, nn.BatchNorm1d(16))
    return field


MIXERS = {
    "oscillator": (oscillator, torch.tensor([1.0, 0.0])),
    "time-along-columns": (lambda t, y: torch.sin(5 * t) * y, torch.ones(2, 2)),
    "time-of-the-first": (lambda t, y: torch.sin(t[0]) * y, torch.ones(3, 1)),
    "batch-norm": (Autonomous(nn.BatchNorm1d(3)), noise(8, 3)),
    "batch-norm-and-dropout": (Autonomous(nn.BatchNorm1d(3), nn.Dropout()), noise(8, 3)),
    "altered-dense": (normed_dense_field(), noise(8, 3)),
    "mean-field": (lambda t, y: y.mean(dim=0) - y, noise(500, 2)),
    "from-rest": (lambda t, y: 1 + y * y.flip(0), torch.zeros(2)),
}


@ON_EACH_DEVICE
@pytest.mark.parametrize("name", MIXERS)
def test_a_field_that_mixes_samples_is_refused(name, device):
    field, y0 = MIXERS[name]
    if isinstance(field, nn.Module):
        field.to(device)
    for times in ([0, 10], [0, 10], [1, -1]):
        with pytest.raises(ValueError, match=r"mixes samples.*y0\[None\].*dopri5"):
            solve(field, y0.to(device), times)


@pytest.mark.parametrize("options", [{"method": "dopri5", "rtol": 1e-6}, {"step_size": 0.1}])
def test_shared_steps_solve_a_field_that_mixes_samples(options):
    ys = solve(oscillator, torch.tensor([1.0, 0.0]), [0, 10], **options).ys
    assert ys[-1].tolist() == pytest.approx([math.cos(10), -math.sin(10)], abs=1e-4)


@settings(max_examples=25)
@given(st.integers(2, 100), st.data())
def test_one_link_between_any_two_samples_is_found(batch, data):
    source, target, *_ = data.draw(st.permutations(range(batch)))

    def field(t, y):
        return -y + y[source] * (torch.arange(batch) == target)

    with pytest.raises(ValueError, match="mixes samples"):
        solve(field, torch.ones(batch), [0, 1])


def own_noise():
    generator = torch.Generator().manual_seed(0)
    return lambda t, y: 1e-3 * torch.randn(y.shape, generator=generator) - y


@pytest.mark.parametrize(
    "field",
    [
        lambda t, y: -torch.arange(1.0, 5.0)[:, None] * y,
        lambda t, y: torch.sin(5 * t)[:, None] * y,
        Autonomous(nn.BatchNorm1d(3), nn.LayerNorm(3)).eval(),
        Autonomous(nn.Dropout(0.01)),
        own_noise(),
    ],
    ids=["rate-per-sample", "time-along-rows", "frozen-batch-norm", "dropout", "own-noise"],
)
def test_a_field_that_keeps_samples_apart_is_solved(field):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        ys = solve(field, noise(4, 3), [0, 0.1], atol=1e-3).ys
    assert ys.isfinite().all()


def test_a_module_is_tried_again_in_another_mode():
    field = Autonomous(nn.BatchNorm1d(3)).eval()
    for _ in range(2):
        solve(field, noise(4, 3), [0, 0.1])
    with pytest.raises(ValueError, match="mixes samples"):
        solve(field.train(), noise(4, 3), [0, 0.1])


def test_mixing_that_zero_weights_hid_is_found_once_they_move():
    field = Autonomous(nn.BatchNorm1d(3))
    nn.init.zeros_(field[0].weight)
    solve(field, noise(4, 3), [0, 0.1])
    nn.init.ones_(field[0].weight)
    with pytest.raises(ValueError, match="mixes samples"):
        solve(field, noise(4, 3), [0, 0.1])


def test_a_module_in_a_loop_is_tried_ever_less_often():
    field, calls, tried = Autonomous(nn.Tanh()), [], []
    field.register_forward_pre_hook(lambda *_: calls.append(None))
    for number in range(1, 11):
        calls.clear()
        if solve(field, noise(4, 3), [0, 0.01]).nfe.max() < len(calls):
            tried.append(number)
    assert tried == [1, 2, 4, 8]
