"""Leave-one-out cross-validation, and the tests of the residuals."""

import arviz
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import logsumexp

from bnode.data.dynamics.observations import Observations
from bnode.models.dynamics.noise import noise_family
from bnode.posterior.report.dynamics.predicted import Predicted
from bnode.posterior.report.dynamics.residuals import measure_residuals, residual_findings
from bnode.posterior.report.dynamics.schema import Pattern, Residuals
from bnode.posterior.report.loo import leave_one_out
from bnode.spec.document import merge
from bnode.spec.dynamics.noise import Noise
from tests.dynamics import subjects
from tests.dynamics.jobs import DECAY, SeriesJob, csv


def normal_mean(seen, draws=4000):
    """The log likelihood of values of deviation 1, under exact draws of their mean."""
    means = np.random.default_rng(1).normal(seen.mean(), len(seen) ** -0.5, (draws, 1))
    return stats.norm.logpdf(seen, means)


def test_loo_is_what_leaving_each_one_out_gives():
    seen = np.random.default_rng(0).normal(size=20)
    exact = stats.norm.logpdf(seen, (seen.sum() - seen) / 19, (1 + 1 / 19) ** 0.5)
    loo = leave_one_out(normal_mean(seen), "")
    np.testing.assert_allclose(loo.pointwise, exact, atol=0.03)
    assert (loo.unreliable, loo.p_loo) == (0, pytest.approx(seen.var(), abs=0.1))


@pytest.mark.parametrize("draws", [100, 2000])
def test_loo_agrees_with_arviz_also_about_an_outlier(draws):
    log_likelihood = normal_mean(np.array([0.1, -0.5, 0.7, 1.1, -0.2, 14]), draws)
    tree = arviz.from_dict(
        {"mean": np.zeros((1, draws))}, log_likelihood={"y": log_likelihood[None]}
    )
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = arviz.loo(tree, pointwise=True, reff=1.0)
    ours = leave_one_out(log_likelihood, "")
    np.testing.assert_allclose(ours.pointwise, theirs.loo_i, atol=1e-5)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-3)
    assert (ours.elpd, ours.se, ours.p_loo) == pytest.approx(
        (theirs.elpd_loo, theirs.se, theirs.p_loo)
    )
    assert ours.unreliable == (theirs.pareto_k > theirs.good_k).sum() > 0


def test_an_observation_that_no_draw_touches_keeps_its_likelihood():
    loo = leave_one_out(np.full((100, 1), -2.0), "")
    assert (loo.elpd, loo.unreliable) == (pytest.approx(-2), 0)


def findings(
    generator, kind="normal", series=4, times=12, pattern=lambda errors: errors, limit=-np.inf
):
    """On a line in time that was fitted exactly, to data whose errors have that pattern."""
    at, index = np.tile(np.arange(times), series), np.repeat(np.arange(series), times)
    terms = np.vander(at, 2)
    errors = pattern(generator.normal(size=(series, times))).ravel()
    seen = generator.poisson(3, len(at)) if kind == "poisson" else 3 + errors
    if kind == "poisson":
        values = generator.gamma(seen.sum(), 1 / len(seen), (100, 1)) + 0 * at
    else:
        centre, covariance = (
            np.linalg.lstsq(terms, seen, rcond=None)[0],
            np.linalg.inv(terms.T @ terms),
        )
        values = generator.multivariate_normal(centre, covariance, 100) @ terms.T
    sides = (seen < limit).astype(int)
    observed = Observations(index, at, 0 * at, seen.clip(min=limit), sides, 0 * at)
    part = Predicted("x", observed, noise_family(Noise(type=kind)), values, np.ones((100, 1)))
    return list(residual_findings({"x": measure_residuals(part)}))


@pytest.mark.parametrize(
    "design",
    [{}, {"series": 1}, {"series": 20, "times": 2}, {"kind": "poisson"}, {"limit": 2.5}],
    ids=str,
)
def test_the_residuals_of_a_true_model_pass_nineteen_times_in_twenty(design):
    generator = np.random.default_rng(0)
    assert sum(bool(findings(generator, **design)) for _ in range(100)) <= 5


def test_a_noise_that_is_correlated_already_is_not_told_to_be():
    left = Residuals(correlation=Pattern(size=0.6, p_value=0), trend=None, series=None)
    (plain,), (already,) = (residual_findings({"x": left}, names) for names in ([], ["x"]))
    assert "`correlated`" in plain.advice
    assert already.advice == "The rates may lack a term, which a network can supply."


def autoregressive(errors, correlation=0.78):
    for time in range(1, errors.shape[1]):
        fresh = (1 - correlation**2) ** 0.5 * errors[:, time]
        errors[:, time] = correlation * errors[:, time - 1] + fresh
    return errors


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (autoregressive, "correlate in time"),
        (lambda errors: errors + 4 * np.linspace(-1, 1, 12) ** 2, "follow a trend"),
        (lambda errors: errors + np.arange(4)[:, None] * 1.5, "differ between series"),
    ],
)
def test_a_pattern_is_found_nine_times_in_ten(pattern, words):
    generator = np.random.default_rng(0)
    found = (findings(generator, pattern=pattern) for _ in range(40))
    assert sum(words in each[0].message for each in found if each) >= 36


def test_a_fit_with_correlated_errors_no_longer_passes(tmp_path):
    times = np.arange(60) / 10
    errors = 0.1 * autoregressive(np.random.default_rng(0).normal(size=(1, 60)))[0]
    table = csv(time=times, x=5 * np.exp(-0.6 * times) + errors)
    job = SeriesJob(
        table, merge(DECAY, {"sampler": {"chains": 2}, "run": {"steps": 600}}), tmp_path
    ).run()
    assert "The residuals of x correlate in time" in job.findings["residuals"].message
    assert any("residuals" in warning for warning in job.warnings)


def test_a_reports_loo_is_that_of_its_draws(tmp_path):
    job = SeriesJob(subjects.record(3)[0], subjects.job(), tmp_path).run()
    seen, (volumes, clearances, noises) = (
        job.measurements.fitted,
        (job.draws(it)[:, None] for it in ("V", "CL", "conc.noise")),
    )
    levels = subjects.DOSE / volumes * np.exp(-clearances / volumes * seen.times)
    log_likelihood = stats.norm.logpdf(seen.values, levels, noises)
    weights, _ = array_stats.psislw(log_likelihood.T, r_eff=1.0)
    expected = logsumexp(weights + log_likelihood.T, axis=1)
    np.testing.assert_allclose(job.report.loo.pointwise, expected, atol=1e-3)
