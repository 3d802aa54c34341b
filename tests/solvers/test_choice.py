"""Which engine `solve` picks, and which arguments it refuses."""

import math

import pytest
import torch
from torch import nn

from bnode.solvers import DenseField, solve
from tests.solvers.fields import GPU, noise, random_field


def hooked():
    field = random_field()
    field[0].register_forward_hook(lambda layer, inputs, output: 2 * output)
    return field


def replaced():
    field = random_field()
    field[1] = nn.Linear(16, 3)
    return field


@pytest.mark.parametrize(
    ("field", "y0", "options", "reason"),
    [
        (lambda t, y: -y, noise(2, 3), {}, "cover dense fields"),
        (hooked(), noise(2, 3), {}, "hooks"),
        (replaced(), noise(2, 3), {}, "replaced"),
        (random_field(), noise(2, 3), {"checkpoint": True}, "checkpointing"),
        (random_field(), noise(2, 3), {"max_step_size": 0.05}, "max_step_size"),
        (random_field(time_input=False), noise(2, 4, 3), {}, "shape"),
        (random_field().double(), noise(2, 3).double(), {}, "float32"),
        (random_field(), noise(2, 3), {}, "NVIDIA GPU"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_fused_runs_on_torch_and_says_why(field, y0, options, reason):
    solution = solve(field, y0, [0, 0.1], **options)
    assert solution.engine == "torch"
    assert reason in solution.engine_reason
    with pytest.raises(ValueError, match=f"Cannot use engine 'fused'.*{reason}"):
        solve(field, y0, [0, 0.1], engine="fused", **options)


@pytest.mark.parametrize(
    "options", [{"method": "dopri5"}, {"method": "bosh3"}, {"method": "rk4", "step_size": 0.1}]
)
def test_torchdiffeqs_methods_run_as_tableaus_on_a_field_that_cannot_mix_samples(options):
    field, given = random_field().double(), (noise(2, 3).double(), [0, 0.35, 1])
    options = options | {"rtol": 1e-8, "atol": 1e-8}
    ours = solve(field, *given, **options)
    asked = solve(field, *given, engine="torchdiffeq", **options)
    unknown = solve(lambda t, y: field(t, y), *given, **options)
    assert [it.engine for it in (ours, asked, unknown)] == ["torch", "torchdiffeq", "torchdiffeq"]
    assert "may mix samples" in unknown.engine_reason
    assert (ours.ys - asked.ys).abs().max() < 2e-6


@pytest.mark.parametrize(
    "options", [{"method": "dopri8"}, {"method": "dopri5", "adjoint": "backsolve"}]
)
def test_torchdiffeq_keeps_what_only_it_has(options):
    assert solve(random_field(), noise(2, 3), [0, 1], **options).engine == "torchdiffeq"
    with pytest.raises(ValueError, match=r"Cannot use engine 'torch'.*torchdiffeq"):
        solve(random_field(), noise(2, 3), [0, 1], engine="torch", **options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "fused"),
        ({"engine": "torch"}, "torch"),
        ({"method": "dopri5"}, "fused"),
        ({"method": "dopri8"}, "torchdiffeq"),
    ],
)
def test_a_dense_field_on_a_gpu_is_fused_unless_told_otherwise(options, name):
    solution = solve(random_field().to(GPU), noise(2, 3).to(GPU), [0, 0.05, 0.1], **options)
    assert solution.engine == name
    assert solution.ys.device.type == solution.nfe.device.type == GPU


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "euler"}, "Unknown method 'euler': choose from tsit5"),
        ({"adjoint": "magic"}, "Unknown adjoint"),
        ({"engine": "scipy"}, "Unknown engine"),
        ({"engine": "torchdiffeq"}, "torchdiffeq has no tsit5"),
        ({"rtol": -1}, "rtol must be"),
        ({"rtol": math.nan}, "rtol must be"),
        ({"atol": 0}, "atol above 0"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"max_steps": 2**31}, "max_steps must be"),
        ({"max_steps": 1e3}, "max_steps must be"),
        ({"step_size": -0.1}, "step_size must be above 0"),
        ({"step_size": 0.01, "max_steps": 99}, "takes 100 steps"),
        ({"max_step_size": 0}, "max_step_size must be above 0"),
        ({"max_step_size": 1e-4}, "max_step_size of 0.0001 takes 10000 steps"),
        ({"max_step_size": 0.1, "step_size": 0.1}, "leave it or step_size out"),
        ({"stops": [0.5, math.nan]}, "stops must be"),
        ({"stops": torch.ones(1).requires_grad_()}, "detach"),
        ({"stops": 0.5}, "stops must be"),
        ({"method": "rk4"}, "give it a step_size"),
        ({"method": "dopri5", "step_size": 0.1}, "dopri5 is adaptive"),
        ({"adjoint": "backsolve"}, "use dopri5"),
        ({"method": "dopri8", "checkpoint": True}, "checkpoint needs the torch engine"),
        ({"times": [0]}, "at least two"),
        ({"times": [0, math.inf]}, "finite"),
        ({"times": [1, 1]}, "strictly"),
        ({"times": [0, 2, 1]}, r"times\[2\] = 1.0 follows 2.0"),
        ({"times": [0, 1e-50]}, "cannot be stepped through in torch.float32"),
        ({"times": [0, 1e50]}, "cannot be stepped through in torch.float32"),
        ({"times": torch.ones(2, 2)}, "one-dimensional"),
        ({"times": torch.arange(2.0).requires_grad_()}, "detach"),
        ({"y0": torch.tensor(1.0)}, "batch"),
        ({"y0": torch.ones(0, 3)}, "hold values"),
        ({"y0": torch.ones(2, 3, dtype=torch.int64)}, "float32 or float64"),
        ({"field": lambda t, y: y[:, :1]}, r"\[2, 3\] into a slope of shape \[2, 1\]"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    good = {"field": lambda t, y: -y, "y0": noise(2, 3), "times": [0, 1]}
    with pytest.raises(ValueError, match=message):
        solve(**good | arguments)


@pytest.mark.parametrize(
    ("widths", "activations", "message"),
    [
        ([3], [], "widths must"),
        ([3, 4], ["none"], "start and end with the state's"),
        ([3, 0, 3], ["none", "none"], "positive"),
        ([3, 8, 3], ["tanh"], "2 layers need as many activations"),
        ([3, 3], ["swish"], "Unknown activation 'swish'"),
    ],
)
def test_a_bad_dense_field_is_refused(widths, activations, message):
    with pytest.raises(ValueError, match=message):
        DenseField(widths, activations)
