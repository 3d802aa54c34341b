"""Fields with pulses and jumps in time: stops, the longest step, and outputs that are stops."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from bnode.solvers import NonFiniteError, StepLimitError, solve
from tests.solvers.fields import GPU, assert_all_close, noise, random_field, rotation, written_field

TIMES = [0, 1, 1.025, 1.05, 2]
AFTER_PULSE = 0.51257
PULSE_SHARE = math.exp(-0.95) - math.exp(-1)
"""What a pulse of height 1 from 1 to 1.05 adds to y(2)."""

ADAPTIVE = [{"method": name} for name in ("tsit5", "dopri5", "dopri8", "bosh3")]
ADAPTIVE += [{"checkpoint": True}, {"method": "dopri5", "adjoint": "backsolve"}]
FIXED = [{"step_size": 0.2}, {"method": "rk4", "step_size": 0.2}]
FIXED += [{"method": "rk4", "step_size": 0.2, "adjoint": "backsolve"}]


def each_of(options):
    return pytest.mark.parametrize(
        "options", options, ids=lambda options: "-".join(map(str, options.values()))
    )


class Pulse(nn.Module):
    """y′ = -y, plus `height` from 1 to 1.05, with or without those two ends."""

    def __init__(self, closed=False):
        super().__init__()
        self.height, self.closed = nn.Parameter(torch.tensor(20.0)), closed

    def forward(self, t, y):
        on = (t >= 1) & (t <= 1.05) if self.closed else (t > 1) & (t < 1.05)
        return -y + self.height * on[:, None]


def dense_pulse():
    """The same as a network: the difference of two steep sigmoids, less y."""
    steep = 1e3
    return written_field(
        ([[0, steep], [0, steep], [1e-2, 0]], [-steep, -1.05 * steep, 0], "tanh"),
        ([[10.0, -10.0, -1e2]], [0.0], "none"),
        time_input=True,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("times", [TIMES, torch.tensor(TIMES)], ids=["list", "float32"])
@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
def test_a_pulse_between_outputs_is_seen_by_default(dtype, times, closed):
    solution = solve(Pulse(closed), torch.ones(1, 1, dtype=dtype), times)
    assert solution.ys.dtype == dtype
    assert solution.ys[-1].item() == pytest.approx(AFTER_PULSE, rel=3e-4)
    assert solution.rejected_steps.item() == 0


@each_of(ADAPTIVE)
def test_every_adaptive_method_sees_the_pulse_and_its_gradient(options):
    field = Pulse()
    end = solve(field, torch.ones(1, 1), TIMES, rtol=1e-5, **options).ys[-1]
    end.backward()
    assert end.item() == pytest.approx(AFTER_PULSE, rel=2e-4)
    assert field.height.grad.item() == pytest.approx(PULSE_SHARE, rel=2e-4)


@each_of(ADAPTIVE + FIXED)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_stops_need_not_be_outputs_nor_sorted_nor_inside(options, backward):
    field, stops = Pulse(), [1.05, 7, 1, 0, 1]
    times, start, end = ([2, 0], AFTER_PULSE, 1) if backward else ([0, 2], 1.0, AFTER_PULSE)
    ys = solve(field, torch.tensor([[start]]), times, stops=stops, rtol=1e-5, **options).ys
    ys[-1].backward()
    assert ys.flatten().tolist() == pytest.approx([start, end], rel=3e-4)
    share = -PULSE_SHARE * math.exp(2) if backward else PULSE_SHARE
    assert field.height.grad.item() == pytest.approx(share, rel=3e-4)


@each_of(ADAPTIVE)
@pytest.mark.parametrize("times", [[0, 2], [2, 0]], ids=["forward", "backward"])
def test_the_longest_step_finds_a_pulse_at_an_unknown_time(options, times):
    class Bump(nn.Module):
        def __init__(self):
            super().__init__()
            self.area = nn.Parameter(torch.tensor(1.0))

        def forward(self, t, y):
            return self.area * (-(((t - 1.3) / 0.01) ** 2)).exp() / (0.01 * math.sqrt(math.pi))

    field, direction = Bump(), (times[1] - times[0]) / 2
    end = solve(field, torch.zeros(1), times, max_step_size=0.04, rtol=1e-5, **options).ys[-1]
    end.backward()
    assert [end.item(), field.area.grad.item()] == pytest.approx([direction] * 2, rel=1e-3)


@pytest.mark.parametrize("method", ["tsit5", "dopri5"])
def test_no_step_is_longer_than_the_longest(method):
    solution = solve(lambda t, y: 0 * y, torch.ones(1), [0, 1], method=method, max_step_size=0.099)
    assert 1 / 0.099 < solution.accepted_steps.item() < 20


def test_a_jump_at_the_start_is_taken_from_its_far_side():
    ys = solve(lambda t, y: -y + 20 * (t > 0), torch.ones(1), [0, 0.05]).ys
    assert ys[-1].item() == pytest.approx(20 - 19 * math.exp(-0.05), rel=1e-5)


@pytest.mark.parametrize("times", [[1, 2], [0.99, 1], [0.99, 1, 2]])
def test_a_pole_on_a_stop_is_not_stepped_around(times):
    with pytest.raises(NonFiniteError, match="division by zero") as caught:
        solve(lambda t, y: 1 / (t - 1), torch.full((1,), 1e3).double(), times)
    assert caught.value.time == 1


@pytest.mark.parametrize(
    ("field", "options"),
    [(lambda t, y: -y, {}), (lambda t, y: t.cos() - y, {"smooth": True})],
    ids=["autonomous", "promised"],
)
def test_outputs_cost_no_steps_where_time_can_hide_nothing(field, options):
    bare, dense = (solve(field, torch.ones(1), torch.linspace(0, 2, n), **options) for n in (2, 50))
    assert torch.equal(dense.nfe, bare.nfe)
    assert torch.equal(dense.ys[-1], bare.ys[-1])


def test_each_leg_has_its_own_steps_and_a_failure_has_the_callers_time():
    times = torch.linspace(0, 2, 21)
    ys = solve(lambda t, y: t.cos(), torch.ones(1), times, max_steps=5).ys
    torch.testing.assert_close(ys[:, 0], 1 + times.sin())
    with pytest.raises(StepLimitError) as caught:
        solve(lambda t, y: -1e4 * (t > 1) * y, torch.ones(1), times, max_steps=5)
    assert 1 < caught.value.time < 1.1


def test_stops_a_rounding_error_apart_are_all_passed():
    times = [0, 1e-60, 0.3, 0.1 + 0.2, 1 - 1e-16, 1]
    for method in ("tsit5", "dopri5"):
        ys = solve(lambda t, y: 2 * t, torch.zeros(1), times, method=method).ys
        assert ys.flatten().tolist() == pytest.approx([time**2 for time in times], abs=1e-6)


@settings(max_examples=15)
@given(st.floats(-1e3, 1e3), st.floats(0.01, 10), st.floats(1e-6, 1), st.booleans())
def test_any_pulse_between_two_outputs_adds_its_area(start, delay, width, backward):
    on, off = start + delay, start + delay + width
    times = sorted([start, on, off, off + 1], reverse=backward)
    ys = solve(lambda t, y: ((t > on) & (t < off)) / (off - on), torch.zeros(1), times).ys
    assert ys[-1].item() == pytest.approx(-1 if backward else 1, rel=1e-5)


def test_every_engine_sees_a_dense_fields_pulse(engine):
    end = engine(dense_pulse(), torch.ones(1, 1), TIMES, rtol=1e-5).ys[-1]
    assert end.item() == pytest.approx(AFTER_PULSE, rel=1e-3)


def test_every_engine_stops_and_keeps_outputs_and_gradients(engine):
    field, y0 = random_field(), noise(3, 3).requires_grad_()
    results = []
    for stops in ([], [1.7, 1, 0.2]):
        ys = engine(field, y0, [2, 1.5, 1, 0], stops=stops, rtol=1e-5, atol=1e-5).ys
        results.append([ys, *torch.autograd.grad(ys.sum(), [y0, *field.parameters()])])
    assert_all_close(*results, 2e-3)


@pytest.mark.gpu
def test_the_fused_engine_is_not_chosen_for_a_longest_step():
    solution = solve(rotation().to(GPU), noise(2, 2).to(GPU), [0, 1], max_step_size=0.05)
    assert (solution.engine, "max_step_size" in solution.engine_reason) == ("torch", True)
    assert solution.accepted_steps.min() >= 20


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("build", "times", "options"),
    [(dense_pulse, TIMES, {"stops": [0.5]}), (Pulse, [0, 2], {"stops": [1, 1.05], "max_steps": 5})],
    ids=["fused", "torch"],
)
def test_a_captured_solve_stops_where_the_eager_one_did(build, times, options):
    field, y0 = build().to(GPU).requires_grad_(False), torch.ones(2, 1, device=GPU)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        eager = solve(field, y0, times, **options).ys
    with torch.cuda.graph(graph, stream=stream):
        replayed = solve(field, y0, times, **options).ys
    graph.replay()
    torch.testing.assert_close(replayed, eager)
    assert replayed[-1].min() > 0.4  # Without the pulse it would be 0.135.
