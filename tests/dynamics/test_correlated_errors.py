"""Errors that persist in time: the filter, the posterior that follows, and the report."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bnode.models.dynamics.correlation import surprises
from bnode.spec.document import merge
from tests.dynamics.jobs import SeriesJob, csv, normal, prepare, refusal

TIMES, SHARE, LIFETIME, SCALE = np.sort(np.random.default_rng(0).uniform(0, 30, 150)), 0.8, 1.5, 0.5


def correlations(times, share, lifetime):
    return share * np.exp(-abs(times - times[:, None]) / lifetime) + (1 - share) * np.eye(
        len(times)
    )


COVARIANCE = SCALE**2 * correlations(TIMES, SHARE, LIFETIME)
SEEN = 0.2 * TIMES + np.linalg.cholesky(COVARIANCE) @ np.random.default_rng(1).normal(size=150)
TABLE = csv(time=TIMES, x=SEEN)


def drift(noise):
    state = {"rate": "speed", "initial": 0, "noise": noise}
    model = {"states": {"x": state}, "parameters": {"speed": normal()}}
    return {"data": {"start": 0}, "model": model, "run": {"steps": 1000}}


@given(
    st.lists(st.floats(0, 5), min_size=1, max_size=12),
    st.floats(0.01, 0.99),
    st.floats(0.01, 100),
)
def test_the_filter_whitens_as_a_cholesky_factor_does(gaps, share, lifetime):
    times, errors = np.cumsum(gaps), np.random.default_rng(0).normal(size=len(gaps))
    found = surprises(errors[None], np.diff(times, prepend=-np.inf), *np.c_[share, lifetime].T)
    factor = np.linalg.cholesky(correlations(times, share, lifetime))
    np.testing.assert_allclose(found[0], np.linalg.solve(factor, errors), atol=1e-8)


def test_a_known_correlation_gives_the_posterior_of_generalised_least_squares(tmp_path):
    noise = {"scale": SCALE, "correlated": {"share": SHARE, "time": LIFETIME}}
    speeds = SeriesJob(TABLE, drift(noise), tmp_path).run().draws("speed")
    weights = np.linalg.solve(COVARIANCE, TIMES)
    precision = 1 + weights @ TIMES
    exact = stats.norm(weights @ SEEN / precision, precision**-0.5)
    shares = (speeds[:, None] < exact.ppf([0.05, 0.5, 0.95])).mean(axis=0)
    np.testing.assert_allclose(shares, [0.05, 0.5, 0.95], atol=0.04)


def test_inferring_it_widens_the_posterior_and_explains_the_residuals(tmp_path):
    independent = SeriesJob(TABLE, drift({}), tmp_path / "independent").run()
    correlated = SeriesJob(TABLE, drift({"correlated": True}), tmp_path / "correlated").run()
    assert "`correlated`" in independent.findings["residuals"].advice
    assert correlated.report.verdict.status == "converged", correlated.findings
    assert correlated.draws("speed").std() > 2.5 * independent.draws("speed").std()
    for name, truth in {"x.noise": SCALE, "x.noise.share": SHARE, "x.noise.time": LIFETIME}.items():
        assert 0.01 < (correlated.draws(name) < truth).mean() < 0.99
    assert abs(correlated.report.residuals["x"].correlation.size) < 0.15
    assert correlated.report.loo is None


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        ({"type": "student_t", "correlated": True}, "Only normal and lognormal"),
        ({"correlated": {"share": 1}}, "A share is under 1"),
        ({"correlated": {"share": normal(lower=2)}}, "between 0 and 1"),
        ({"correlated": {"time": 0}}, "above 0"),
    ],
)
def test_an_impossible_correlation_is_refused(noise, words):
    assert words in refusal(TABLE, drift(noise))


def test_censored_values_cannot_be_correlated_and_are_not_by_default():
    table = csv(time=TIMES, x=SEEN, below=(TIMES < 1).astype(int))
    censored = {"data": {"censored": {"x": "below"}}}
    assert "Censored" in refusal(table, merge(drift({"correlated": True}), censored))
    assert not prepare(table, censored)[0].spec.model.noises["x"].correlated
    assert prepare(TABLE, {})[0].spec.model.noises["x"].correlated
