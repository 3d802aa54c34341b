"""The step sizes of a dynamics job's stochastic-gradient samplers, and what they are tuned by."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.models.dynamics.model import DynamicsModel
from bnode.tasks.dynamics.sampling import curvature
from bnode.tasks.dynamics.sampling.curvature import LinearMap, hessian, sharpest
from tests.dynamics.jobs import SeriesJob, csv, fault, normal, prepare

# Of k in `many_series`, as NUTS finds it from all the series at once.
DEVIATION = 0.0018
ONE_CHAIN = {"sampler": {"chains": 1}, "run": {"steps": 1800, "burn_in": 300}}


def test_batches_of_four_series_in_sixty_give_the_width_of_all(tmp_path):
    job = SeriesJob(*fault("many_series", ONE_CHAIN), tmp_path).run()
    assert job.draws("k").std() == pytest.approx(DEVIATION, rel=0.15)
    assert job.report.diagnostics.kinetic_temperature.means == pytest.approx([1], abs=0.2)


def test_the_verdict_states_how_much_a_given_step_widens_the_draws(tmp_path):
    sampler = {"type": "sghmc", "step_size": 0.016, "chains": 1}
    job = SeriesJob(*fault("many_series", ONE_CHAIN | {"sampler": sampler}), tmp_path).run()
    (widening,) = job.report.diagnostics.widenings
    assert widening == pytest.approx(job.draws("k").std() / DEVIATION, rel=0.2)
    assert f"about {widening:.3g} times as wide" in job.findings["inflation"].message
    assert "too hot" in job.findings["kinetic_temperature"].message
    assert job.report.verdict.status == "not_converged"


def lines(prior_scale, noise):
    """Two series on lines of one slope. Gives the target, and its exact Hessian."""
    times, series = np.tile([0.0, 1, 3], 2), np.repeat([0, 1], 3)
    state = {"rate": "b", "initial": normal(), "noise": {"scale": noise}}
    model = {"states": {"x": state}, "parameters": {"b": normal(0, prior_scale)}}
    table = csv(run=series, time=times, x=times + series)
    resolved, measurements = prepare(table, {"data": {"series": "run"}, "model": model})
    design = np.column_stack([prior_scale * times, series == 0, series == 1]) / noise
    return DynamicsModel(resolved.spec, measurements), design.T @ design + np.eye(3)


@settings(max_examples=10, deadline=None)
@given(st.floats(-3, 3), st.floats(-3, 1))
def test_the_curvature_is_exact_for_a_normal_posterior_in_any_units(log_scale, log_noise):
    (target, exact), position = lines(10**log_scale, 10**log_noise), np.zeros(3)
    scaling = LinearMap.whitening(hessian(target, position))
    np.testing.assert_allclose(scaling.factor.T @ exact @ scaling.factor, np.eye(3), atol=1e-3)
    assert sharpest(target, position, scaling) == pytest.approx(1, rel=1e-2)
    largest = np.linalg.eigvalsh(exact).max()
    assert sharpest(target, position, LinearMap(np.ones(3))) == pytest.approx(largest, rel=0.2)


def test_a_large_model_gets_the_diagonal_of_its_hessian(monkeypatch):
    monkeypatch.setattr(curvature, "MAX_DENSE", 2)
    target, exact = lines(10, 0.1)
    np.testing.assert_allclose(hessian(target, np.zeros(3)), exact.diagonal(), rtol=1e-6)
