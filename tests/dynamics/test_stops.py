"""Solves stop at the kinks and pulses of a rate's terms of time, however narrow they are."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln

from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.priors import unconstrain
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from tests.dynamics.jobs import csv, normal, prepare

TABLE = csv(t=[0, 60], x=[0, 1], when=[41.5, ""], ramp=[0, 600])
ROOT_PI = math.sqrt(math.pi)
# Each with its area over the width w. The pulse is at the time c.
PULSES = {
    "max(0, 1 - abs(t - c) / w)": 1,
    "max(0, 1 - ((t - c) / w)^2)": 4 / 3,
    "max(0, min(1, min(t - c, c + 3 * w - t) / w))": 2,
    "max(0, min(2 * t - 2 * c, c + 3 * w - t)) / w": 3,
    "sqrt(max(0, 1 - ((t - c) / w)^2))": math.pi / 2,
    "exp(-((t - c) / w)^2)": ROOT_PI,
    "exp(-((t - c) / w)^10)": 2 * math.gamma(1.1),
    "exp(-(t^2 - 2 * c * t + c^2) / w^2)": ROOT_PI,
    "2^(-abs(t - c) / w)": 2 / math.log(2),
    "1 / (1 + ((t - c) / w)^2)^4": 5 * math.pi / 16,
    "sigmoid((t - c) / w * 20) - sigmoid((t - c - w) / w * 20)": 1,
    "tanh((t - c) / w) - tanh((t - c - w) / w)": 2,
    "max(0, t - c) / w * exp(-max(0, t - c) / w)": 1,
    "exp(-max(0, t - c) / w) - exp(-2 * max(0, t - c) / w)": 0.5,
    "(t - c) / abs(t - c) - (t - c - w) / abs(t - c - w)": 2,
    "max(0, max(0, t - c) - 2 * max(0, t - c - w) + max(0, t - c - 2 * w)) / w": 1,
}


def job_with(rate, **parameters):
    state = {"rate": rate, "initial": 0, "scale": 1, "noise": {"scale": 1}}
    model = {"states": {"x": state}, "parameters": parameters}
    data = {"inputs": [name for name in ("when", "ramp") if name in rate]}
    resolved, measurements = prepare(TABLE, {"data": data, "model": model})
    return resolved.spec, measurements


def area(job, **draw):
    spec, measurements = job
    draws = [{name: np.array(value, float) for name, value in draw.items()}]
    paths = DrawnSystem(spec, measurements.series, draws).paths(0, np.array([60.0]))
    assert not paths.failures
    return paths.variables["x"].item()


@pytest.mark.parametrize(("pulse", "expected"), PULSES.items())
def test_a_pulse_is_found_wherever_its_parameters_put_it(pulse, expected):
    job = job_with(f"({pulse}) / w", c=normal(), w=normal())

    @given(st.floats(5, 50), st.floats(-3, -1))
    def check(time, log_width):
        assert area(job, c=time, w=10**log_width) == pytest.approx(expected, rel=2e-4)

    check()


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("exp(-((t - when) / 0.01)^2)", 0.01 * ROOT_PI),
        ("max(0, 1 - abs(ramp - 333))", 0.1),
        (
            "max(0, sin(pi * t / 6) - cos(0.01))",
            60 / math.pi * (math.sin(0.01) - 0.01 * math.cos(0.01)),
        ),
        ("sin(pi * t / 12)^10000", 60 / ROOT_PI * math.exp(gammaln(5000.5) - gammaln(5001))),
        ("abs(sin(pi * t / 3))", 120 / math.pi),
        ("exp(-(1 + 0 * x) * (t - 30)^2 / 0.0001)", 0.01 * ROOT_PI),
        ("sigmoid(1e30 * (t - 20))", 40),
        ("t^0.1", 60**1.1 / 1.1),
    ],
)
def test_inputs_waves_and_jumps_are_followed_too(rate, expected):
    assert area(job_with(f"a * ({rate})", a=normal()), a=1) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("pulse", ["max(0, 1 - abs(t - c) / w)", "exp(-((t - c) / w)^2)"])
def test_the_gradient_knows_where_a_pulse_is_and_how_wide(pulse):
    """x(60) = A exp(−k (60 − c)), but for terms in (k w)²."""
    target = DynamicsModel(*job_with(f"{pulse} - 0.05 * x", c=normal(0, 1e6), w=normal(0, 1e6)))
    time, width = 50.3, 0.1
    end = PULSES[pulse] * width * math.exp(-0.05 * (60 - time))
    _, gradient = target(unconstrain(target.problem.priors, np.array([time, width])))
    assert gradient / 1e6 == pytest.approx((1 - end) * end * np.array([0.05, 1 / width]), rel=2e-3)


def test_a_rate_with_no_term_of_time_alone_has_nothing_to_watch():
    target = DynamicsModel(*job_with("a * t - abs(x - t) + exp(a) * max(x, 0)", a=normal()))
    assert len(target.problem.system.watches) == 0
