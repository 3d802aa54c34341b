"""Forecasts of a series that was not fitted, from its first observations."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from bnode.spec.section import FieldError
from tests.dynamics import subjects
from tests.dynamics import test_windows as windows
from tests.dynamics.jobs import DECAY_TABLE, SeriesJob, csv, normal

SHARES = [0.05, 0.5, 0.95]
TIMES, NOISE = np.array([0, 0.4, 0.4, 1.5]), 0.3
SEEN = {"x": {"times": TIMES, "values": [1.2, 1.9, 1.4, 0.3]}}


def assert_has_quantiles(draws, quantiles):
    np.testing.assert_allclose((draws[:, None] < quantiles).mean(axis=0), SHARES, atol=0.05)


@pytest.fixture(scope="module")
def spring(tmp_path_factory):
    """Only its place is observed. The job has two series, and nothing that they share."""
    states = {
        "x": {"rate": "v", "initial": normal(0, 2), "noise": {"scale": NOISE}},
        "v": {"rate": "-x", "initial": normal(0, 2)},
    }
    document = {"data": {"series": "run"}, "model": {"states": states}, "run": {"steps": 400}}
    table = csv(run="aabb", time=[0, 1, 0, 1], x=[3, 2, -3, 0])
    return SeriesJob(table, document, tmp_path_factory.mktemp("spring")).run()


def test_a_hidden_initial_state_has_the_posterior_of_a_linear_regression(spring):
    basis = np.column_stack([np.cos(TIMES), np.sin(TIMES)])
    covariance = np.linalg.inv(np.eye(2) / 4 + basis.T @ basis / NOISE**2)
    means = covariance @ basis.T @ SEEN["x"]["values"] / NOISE**2
    forecast = spring.predict([0], per_draw=True, observed=SEEN)
    for name, mean, variance in zip("xv", means, covariance.diagonal(), strict=True):
        exact = stats.norm.ppf(SHARES, mean, variance**0.5)
        assert_has_quantiles(forecast.states[name].draws[:, 0], exact)


def test_a_series_from_beyond_the_record_starts_at_its_own_first_time(spring):
    later = {"x": SEEN["x"] | {"times": TIMES + 50}}
    usual, moved = spring.predict([0, 3], observed=SEEN), spring.predict([50, 53], observed=later)
    np.testing.assert_allclose(moved.states["v"].upper, usual.states["v"].upper, atol=1e-3)


def test_within_the_record_equations_keep_the_start_that_their_priors_describe(spring):
    seen = {"x": {"times": [0.5, 1], "values": [1, 1]}}
    alone, with_start = (spring.predict(times, observed=seen) for times in ([2], [2, 0]))
    np.testing.assert_allclose(alone.states["v"].upper[0], with_start.states["v"].upper[0])


@pytest.fixture(scope="module")
def lag(tmp_path_factory):
    """It soon forgets its initial state."""
    short = {"sampler": {"chains": 2}, "run": {"steps": 200}}
    return SeriesJob(windows.TABLE, windows.LAG | short, tmp_path_factory.mktemp("lag")).run()


@pytest.mark.parametrize("start", [-40, 10, 61.25, 900])
def test_a_driven_record_may_keep_its_own_clock(lag, start):
    times = start + np.arange(8) / 2
    levels = 2 * np.exp(-windows.RATE * (times - start))
    seen = {"x": {"times": times[:4], "values": levels[:4]}}
    forecast = lag.predict(times, observed=seen, inputs={"u": 0})
    np.testing.assert_allclose(forecast.states["x"].median, levels, atol=0.03)
    assert not any("misses" in it or "follows" in it for it in forecast.warnings)


def test_an_input_that_is_left_out_is_the_records_at_those_times(lag):
    times, levels = windows.TIMES[103:140], windows.X[103:140]
    forecast = lag.predict(times, observed={"x": {"times": times[:3], "values": levels[:3]}})
    np.testing.assert_allclose(forecast.states["x"].median, levels, atol=0.05)
    assert "This follows the fitted record's u: give its own in inputs." in forecast.warnings


def test_observations_that_the_model_misses_get_a_warning(spring):
    wild = {"x": {"times": [0, 0.1, 0.2, 0.3], "values": [9, -9, 9, -9]}}
    assert "misses 4 of the 4 observations of x" in spring.predict([1], observed=wild).warnings[-1]
    assert not any("misses" in it for it in spring.predict([1], observed=SEEN).warnings)


def test_an_initial_state_that_is_given_is_not_inferred(spring):
    forecast = spring.predict([0], per_draw=True, observed=SEEN, initial={"x": 2})
    precision = 1 / 4 + np.sin(TIMES) @ np.sin(TIMES) / NOISE**2
    mean = np.sin(TIMES) @ (SEEN["x"]["values"] - 2 * np.cos(TIMES)) / NOISE**2 / precision
    assert (forecast.states["x"].draws == 2).all()
    exact = stats.norm.ppf(SHARES, mean, precision**-0.5)
    assert_has_quantiles(forecast.states["v"].draws[:, 0], exact)


def test_one_sample_of_a_new_subject_gives_its_clearance_as_quadrature_does(tmp_path):
    document = subjects.job(steps=800, **subjects.VARIES)
    document["model"]["quantities"]["clearance"] = "CL"
    job = SeriesJob(subjects.record()[0], document, tmp_path).run()
    typical, spread, volume, noise = (
        job.draws(name)[:, None] for name in ("CL", "CL.spread", "V", "conc.noise")
    )
    logs = np.linspace(-1, 3, 1001)
    levels = subjects.DOSE / volume * np.exp(-np.exp(logs) / volume * 10)
    heights = stats.norm.logpdf(logs, np.log(typical), spread) + stats.norm.logpdf(
        0.2, levels, noise
    )
    exact = np.exp(logs)[softmax(heights, axis=1).mean(axis=0).cumsum().searchsorted(SHARES)]
    forecast = job.predict([0], per_draw=True, observed={"conc": {"times": [10], "values": [0.2]}})
    assert_has_quantiles(forecast.quantities["clearance"].draws[:, 0], exact)


@pytest.mark.parametrize(
    ("observed", "words"),
    [
        ({"v": SEEN["x"]}, "no observed name 'v'"),
        ({"x": {"times": [0, 1], "values": [1]}}, "one value for each"),
        ({"x": {"times": [-1], "values": [1]}}, "from 0 on"),
        ({"x": {"times": range(201), "values": range(201)}}, "200"),
        ({"x": {"times": [0], "values": [1e300]}}, "No draw can explain"),
    ],
)
def test_observations_that_cannot_be_used_are_refused(spring, observed, words):
    with pytest.raises(FieldError, match=words):
        spring.predict([0], observed=observed)


def test_a_series_with_nothing_of_its_own_takes_no_observations(tmp_path):
    model = {"states": {"x": {"rate": "-k * x", "initial": 5}}, "parameters": {"k": normal()}}
    job = SeriesJob(DECAY_TABLE, {"model": model, "run": {"steps": 20}}, tmp_path).run()
    with pytest.raises(FieldError, match="tell nothing"):
        job.predict([0], observed=SEEN)
