"""Whole jobs, without a server: their posteriors, their reports and their failures."""

import numpy as np
import pytest
from scipy import stats

from bnode.posterior.report.dynamics.scores import crps
from bnode.spec.document import merge
from bnode.training.failures import JobError
from tests.dynamics.jobs import DECAY, DECAY_TABLE, SeriesJob, csv, normal

NOISE = 0.5
TIMES = np.tile(np.arange(10.0), 4)
SEEN = 1 + 0.3 * TIMES + np.random.default_rng(1).normal(0, NOISE, len(TIMES))
LINE_TABLE = csv(run=np.repeat(list("abcd"), 10), time=TIMES, x=SEEN)
LINE = {
    "data": {"series": "run"},
    "model": {
        "states": {"x": {"rate": "b", "initial": "a", "noise": {"scale": NOISE}}},
        "parameters": {"a": normal(0, 0.3), "b": normal(0, 0.1)},
    },
}


def exact_line(rows=slice(None), temperature=1):
    """The mean and the covariance of a and b."""
    design = np.column_stack([np.ones_like(TIMES), TIMES])[rows] / NOISE
    covariance = np.linalg.inv(design.T @ design + np.diag([0.3**-2, 0.1**-2]))
    return covariance @ design.T @ SEEN[rows] / NOISE, temperature * covariance


def assert_matches(job, mean, covariance, tolerance):
    draws, deviations = np.array([job.draws("a"), job.draws("b")]), np.sqrt(covariance.diagonal())
    assert (abs(draws.mean(axis=1) - mean) < tolerance * deviations).all()
    np.testing.assert_allclose(draws.std(axis=1), deviations, rtol=tolerance)


def test_nuts_finds_a_closed_form_posterior_with_its_bands_and_its_held_out_scores(tmp_path):
    job = SeriesJob(LINE_TABLE, merge(LINE, {"data": {"validation": {"after": 6}}}), tmp_path).run()
    mean, covariance = exact_line(TIMES <= 6)
    assert_matches(job, mean, covariance, 0.1)
    assert (job.report.verdict.status, job.warnings) == ("converged", [])
    assert job.report.parameters["b"].mean == pytest.approx(job.draws("b").mean())

    def predictive(times, noise):
        design = np.column_stack([np.ones(len(times)), times])
        return stats.norm(design @ mean, np.sqrt((design @ covariance * design).sum(1) + noise**2))

    prediction = job.predict(times := [20, 0.5, 20, 0], series="c", quantiles=[0.3])
    for band, noise in ((prediction.states["x"], 0), (prediction.observations["x"], NOISE)):
        exact = predictive(times, noise)
        for found, share in ((band.lower, 0.05), (band.upper, 0.95), (band.quantiles[0], 0.3)):
            assert (abs(found - exact.ppf(share)) < 0.12 * exact.std()).all()

    exact, seen = predictive(TIMES[TIMES > 6], NOISE), SEEN[TIMES > 6]
    z, scores = (seen - exact.mean()) / exact.std(), job.report.scores["validation"]
    spread = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    assert scores.examples == 12
    assert scores.rmse == pytest.approx(np.sqrt(np.mean((seen - exact.mean()) ** 2)), rel=0.02)
    assert scores.crps == pytest.approx(np.mean(exact.std() * spread), rel=0.02)
    assert scores.nll == pytest.approx(-exact.logpdf(seen).mean(), rel=0.02)
    assert scores.coverage == np.mean(abs(z) < stats.norm.ppf(0.95))


def test_crps_is_the_integral_of_the_squared_gap_between_distribution_functions():
    assert crps(np.array([0.0, 1, 1, 4]), 2) == pytest.approx(0.25**2 + 0.75**2 + 2 * 0.25**2)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("kind", ["sgld", "psgld", "sghmc", "sgnht", "baoa"])
def test_stochastic_gradients_find_it_too_with_no_step_size_given(tmp_path, kind, batch_size):
    run = {"steps": 3200, "burn_in": 200}
    changes = {"data": {"batch_size": batch_size}, "sampler": {"type": kind}, "run": run}
    job = SeriesJob(LINE_TABLE, merge(LINE, changes), tmp_path).run()
    assert_matches(job, *exact_line(), 0.15)
    assert (len(set(job.metrics["step_size"][200:])), job.stored.count) == (1, 1000)
    assert not {"inflation", "kinetic_temperature"} & job.findings.keys()


def test_a_given_step_size_and_temperature_are_obeyed(tmp_path):
    sampler = {"type": "baoa", "temperature": 4, "step_size": 0.04}
    run = {"steps": 7000, "burn_in": 300, "thin": 5}
    document = merge(LINE, {"data": {"batch_size": 2}, "sampler": sampler, "run": run})
    job = SeriesJob(LINE_TABLE, document, tmp_path).run()
    assert_matches(job, *exact_line(temperature=4), 0.2)
    assert set(job.metrics["step_size"]) == {0.04}
    assert "temperature" in job.findings


def test_a_solve_that_fails_is_a_rejected_proposal_and_a_failed_forecast_is_counted(tmp_path):
    """x = 1 / (1 − kt) reaches t = 1 only for k < 1, and the data say nothing."""
    state = {"rate": "k * x^2", "initial": 1, "noise": {"scale": 1e9}}
    prior = {"type": "uniform", "lower": 0, "upper": 1.25}
    model = {"states": {"x": state}, "parameters": {"k": prior}}
    job = SeriesJob(csv(time=[0, 1], x=[1, 2]), {"model": model}, tmp_path).run()
    assert stats.kstest(job.draws("k")[::8], "uniform").pvalue > 0.01
    assert job.draws("k").max() <= 1 + 1e-5
    assert "prior_bound" not in job.findings
    transitions = job.report.diagnostics.transitions
    assert transitions.failed_solves == transitions.diverging
    assert transitions.diverging[0] == job.metrics["diverging"][1000:].sum() > 0
    assert "at a solve that failed" in job.findings["divergences"].message
    forecast = job.predict([0.5, 2], per_draw=True)
    assert forecast.failed_draws == (job.draws("k") > 0.5).sum()
    assert np.isnan(forecast.states["x"].draws).sum(axis=0).tolist() == [0, forecast.failed_draws]
    assert "the solve ended early" in forecast.warnings[-1]
    assert "beyond the bands" in forecast.warnings[-1]
    k = job.draws("k")
    exact = np.sort(np.where(k < 0.5, 1 / (1 - 2 * k), np.inf))
    counted = job.predict([2], quantiles=[0.3, 0.7])
    state, seen = counted.states["x"], counted.observations["x"]
    assert state.lower == pytest.approx([exact[len(k) // 20]], rel=0.01)
    assert state.quantiles[0] == pytest.approx([exact[3 * len(k) // 10]], rel=0.01)
    assert state.quantiles[1] == state.upper == state.mean == seen.upper == np.inf
    assert np.isfinite(seen.lower)
    assert "No draw reached the last time" in job.predict([1], initial={"x": 1e9}).warnings[-1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"states": {"x": {"rate": "k * log(-1 - x^2)"}}}}, "None of 100 guesses.*NaN"),
        ({"sampler": {"type": "sgld", "step_size": 1e6}}, "Lower sampler.step_size"),
    ],
)
def test_a_job_that_cannot_move_says_why(tmp_path, changes, message):
    with pytest.raises(JobError, match=message):
        SeriesJob(DECAY_TABLE, merge(DECAY, changes), tmp_path).run()


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ({"type": "uniform", "lower": 0, "upper": 0.4}, "k at its upper bound of 0.4"),
        (normal(lower=0.8), "k at its lower bound of 0.8"),
        ({"type": "uniform", "lower": 0, "upper": 1}, None),
    ],
)
def test_a_parameter_pressed_against_its_bound_is_reported(tmp_path, prior, words):
    model = {"states": {"x": {"rate": "-k * x", "noise": {"scale": 0.1}}}}
    short = {"data": {"validation": 0.5}, "sampler": {"chains": 1}, "run": {"steps": 400}}
    document = {"model": model | {"parameters": {"k": prior}}} | short
    job = SeriesJob(DECAY_TABLE, document, tmp_path).run()
    assert ("prior_bound" in job.findings) == bool(words)
    assert not words or any(words in warning for warning in job.warnings)
    assert not any("lack a term" in finding.advice for finding in job.findings.values())


def test_a_job_that_has_not_converged_warns_its_forecasts(tmp_path):
    crawling = {"type": "sgld", "chains": 2, "step_size": 1e-9}
    job = SeriesJob(DECAY_TABLE, DECAY | {"sampler": crawling, "run": {"steps": 100}}, tmp_path)
    assert job.run().report.verdict.status == "not_converged"
    assert "After 100 steps the sampling had not converged" in job.predict([1]).warnings[-1]


def test_a_model_that_cannot_follow_its_data_is_called_a_poor_fit(tmp_path):
    table = csv(time=range(30), x=np.sin(np.arange(30) * 2))
    job = SeriesJob(table, DECAY | {"run": {"steps": 200}}, tmp_path).run()
    assert job.report.verdict.status == "poor_fit"
    assert "no better than their mean" in job.warnings[0]
