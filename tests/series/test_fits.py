"""Whole jobs, without a server: their posteriors, their reports, and going on from a checkpoint."""

import numpy as np
import pytest
from scipy import integrate, stats

from bnode.posterior.series.scores import crps
from bnode.spec.extension import extend
from bnode.spec.resolve import merge
from bnode.training.failures import JobError
from bnode.training.series import fitting, loop
from bnode.training.series.target import Target
from bnode.training.series.warm_start import WarmStart
from tests.series.jobs import DECAY, DECAY_TABLE, SeriesJob, csv, example, normal, prepare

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
    assert job.report.verdict.status == "converged"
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


@pytest.mark.parametrize(
    ("sampler", "batch_size"),
    [({"type": "sghmc"}, None), ({"type": "baoa", "temperature": 4, "step_size": 0.04}, 2)],
)
def test_stochastic_gradients_find_it_too(tmp_path, sampler, batch_size):
    run = {"steps": 7000, "burn_in": 300, "thin": 5}
    document = merge(LINE, {"data": {"batch_size": batch_size}, "sampler": sampler, "run": run})
    job = SeriesJob(LINE_TABLE, document, tmp_path).run()
    assert_matches(job, *exact_line(temperature=sampler.get("temperature", 1)), 0.2)
    assert job.spec.sampler.step_size == job.metrics["step_size"][0]
    assert ("temperature" in job.findings) == ("temperature" in sampler)


@pytest.mark.parametrize(
    "sampler",
    [{"type": "nuts"}, {"type": "nuts", "mass": "diagonal"}, {"type": "sgnht"}, {"type": "psgld"}],
)
def test_stopping_and_extending_changes_no_bit_and_nor_do_threads(tmp_path, monkeypatch, sampler):
    document = merge(
        DECAY, {"sampler": sampler | {"chains": 2}, "run": {"burn_in": 100, "thin": 1}}
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    whole = SeriesJob(DECAY_TABLE, merge(document, {"run": {"steps": 200}}), tmp_path / "a").run()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    parts = SeriesJob(DECAY_TABLE, merge(document, {"run": {"steps": 150}}), tmp_path / "b", 20)
    assert parts.run().report is None
    stopped = parts.steps_done
    assert 20 <= stopped < 75, "it should stop within the window of the mass"
    parts.stop_after = np.inf
    parts.run()
    # As if its worker had died: its draws reach past its checkpoint.
    parts.checkpoints, parts.spec = {stopped: parts.checkpoints[stopped]}, extend(parts.spec, 50)
    parts.run()
    assert [job.setup.environment["cpu_threads"] for job in (whole, parts)] == [2, 1]
    assert not np.array_equal(whole.flat_draws(0), whole.flat_draws(1))
    for chain in (0, 1):
        np.testing.assert_array_equal(parts.flat_draws(chain), whole.flat_draws(chain))
        np.testing.assert_array_equal(*(job.metrics_of(chain)["loss"] for job in (parts, whole)))
    assert parts.report == whole.report


def test_a_running_job_shows_provisional_reports(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "FIRST_REPORT_SECONDS", 0)
    monkeypatch.setattr(loop, "SHARD_SECONDS", 0)
    job = SeriesJob(DECAY_TABLE, DECAY | {"run": {"steps": 150, "burn_in": 100}}, tmp_path).run()
    first = job.provisional[0]
    assert (first.final, first.scope.step < 150, job.report.final) == (False, True, True)
    assert "provisional" in [finding.code for finding in first.verdict.findings]
    assert first.parameters["k"].mean == pytest.approx(0.6, abs=0.1)


def test_a_solve_that_fails_is_a_rejected_proposal_and_a_failed_forecast_is_counted(tmp_path):
    """x = 1 / (1 − kt) reaches t = 1 only for k < 1, and the data say nothing."""
    state = {"rate": "k * x^2", "initial": 1, "noise": {"scale": 1e9}}
    prior = {"type": "uniform", "lower": 0, "upper": 1.25}
    model = {"states": {"x": state}, "parameters": {"k": prior}}
    job = SeriesJob(csv(time=[0, 1], x=[1, 2]), {"model": model}, tmp_path).run()
    assert stats.kstest(job.draws("k")[::8], "uniform").pvalue > 0.01
    assert job.draws("k").max() <= 1 + 1e-5
    transitions = job.report.diagnostics.transitions
    assert transitions.failed_solves == transitions.diverging
    assert transitions.diverging[0] == job.metrics["diverging"][1000:].sum() > 0
    assert "at a solve that failed" in job.findings["divergences"].message
    forecast = job.predict([0.5, 2], per_draw=True)
    assert forecast.failed_draws == (job.draws("k") > 0.5).sum()
    assert np.isnan(forecast.states["x"].draws).sum(axis=0).tolist() == [0, forecast.failed_draws]
    assert "the solve ended early" in forecast.warnings[0]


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


def test_a_model_that_cannot_follow_its_data_is_called_a_poor_fit(tmp_path):
    table = csv(time=range(30), x=np.sin(np.arange(30) * 2))
    job = SeriesJob(table, DECAY | {"run": {"steps": 200}}, tmp_path).run()
    assert job.report.verdict.status == "poor_fit"
    assert "no better than their mean" in job.warnings[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_warm_start_does_not_flatten_on_twelve_periods_in_thousands_of_units(seed):
    times = np.linspace(0, 12 * 500, 150)
    seen = 1e-5 * (np.cos(2 * np.pi * times / 500) + np.random.default_rng(0).normal(0, 0.1, 150))
    states = {"x": {"rate": "w * v"}, "v": {"rate": "-w * x", "initial": normal(0, 1e-5)}}
    frequency = {"type": "lognormal", "loc": -5.5, "scale": 1}
    document = {"model": {"states": states, "parameters": {"w": frequency}}}
    resolved, measurements = prepare(csv(time=times, x=seen), document)
    target = Target(resolved.spec, measurements)
    position = WarmStart(target, np.random.default_rng(seed), lambda: None).position()
    assert target.draw(position)[0] == pytest.approx(2 * np.pi / 500, rel=1e-3)


def test_a_learned_term_is_given_along_the_path_and_as_a_function_and_holds_the_truth(tmp_path):
    def uptake(x):
        return 3 * x / (2 + x)

    times, columns = np.linspace(0, 5, 21), {"run": [], "time": [], "x": [], "feed": []}
    for run, (first, feed) in enumerate([(8, 0), (0, 2), (5, 1)]):
        path = integrate.odeint(lambda x, _, feed=feed: feed - uptake(x), first, times)[:, 0]
        columns["x"] += list(path + np.random.default_rng(run).normal(0, 0.05, len(times)))
        for name, cells in (("run", [run] * 21), ("time", times), ("feed", [feed] + [""] * 20)):
            columns[name] += list(cells)
    model = {"states": {"x": {"rate": "feed - f(x)"}}, "networks": {"f": {"hidden": [8]}}}
    document = {
        "data": {"series": "run", "inputs": ["feed"], "validation": {"series": [2]}},
        "model": model | {"solver": {"rtol": 1e-4}},
        "sampler": {"type": "nuts", "chains": 2, "max_depth": 7},
        "run": {"steps": 300},
    }
    job = SeriesJob(csv(**columns), document, tmp_path).run()
    assert job.draws("x.initial").mean(axis=0) == pytest.approx([8, 0, 5], abs=0.15)
    assert job.draws("f.0.weight").shape == (300, 8, 1)
    assert job.report.scores["validation"].rmse < 0.1
    assert list(job.report.parameters) == [
        "x.noise",
        "x.initial[0]",
        "x.initial[1]",
        "x.initial[2]",
    ]

    xs = np.linspace(0.5, 7, 12)[:, None]
    function = job.predict(points={"f": xs}, level=0.99).networks["f"]
    assert ((function.lower < uptake(xs)) & (uptake(xs) < function.upper)).all()
    assert (function.upper - function.lower).max() < 0.5

    feed = {"times": [0, 4], "values": [0, 2]}
    new = job.predict([0, 2, 4], initial={"x": 6}, inputs={"feed": feed})
    truth = integrate.odeint(lambda x, t: t / 2 - uptake(x), 6, [0, 2, 4])[:, 0]
    assert new.states["x"].median == pytest.approx(truth, abs=0.1)
    assert new.terms["f(x)"].median == pytest.approx(uptake(truth), abs=0.1)


def test_exported_weights_are_those_of_torchs_layers(tmp_path):
    run = {"sampler": {"type": "nuts", "chains": 1, "max_depth": 2}, "run": {"steps": 4}}
    table = csv(time=range(5), x=[1, 2, 3, 2, 1], y=[0, 1, 0, -1, 0])
    job = SeriesJob(
        table, {"model": {"networks": {"field": {"hidden": [3]}}}} | run, tmp_path
    ).run()
    network, point = job.spec.model.networks["field"], np.array([1.5, 0.2])
    w0, b0, w1, b1 = (
        job.draws(f"field.{n}.{part}")[0] for n in "01" for part in ("weight", "bias")
    )
    hidden = np.tanh(w0 @ ((point - network.input_mean) / network.input_scale) + b0)
    found = job.predict(points={"field": [point]}, per_draw=True).networks["field"].draws[0, 0]
    np.testing.assert_allclose(found, (w1 @ hidden + b1) * network.output_scale)


def test_the_influenza_example_follows_the_outbreak(tmp_path, test_data):
    table = (test_data / "series" / "influenza_england_1978_school.csv2").read_bytes()
    job = SeriesJob(table, example("influenza.yaml"), tmp_path).run()
    assert job.report.verdict.status == "converged"
    assert 2.5 < np.median(job.draws("beta") / job.draws("gamma")) < 4.5
    days = [f"1978-01-{day}" for day in range(21, 32)]
    states = job.predict(days, per_draw=True).states
    assert days[states["I"].median.argmax()] in ("1978-01-27", "1978-01-28")
    np.testing.assert_allclose(sum(band.draws for band in states.values()), 763)
