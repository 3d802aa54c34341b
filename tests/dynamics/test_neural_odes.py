"""The default neural ODE, its sampler, and what the report shows of a network."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.predict.dynamics.draws import PriorDraws
from bnode.posterior.predict.dynamics.forecast import predict
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.samplers.mcmc.mclmc import MCLMC
from bnode.spec.document import merge
from bnode.spec.extension import extend
from bnode.tasks.dynamics.sampling.integrators import CpuIntegrator
from bnode.tasks.dynamics.task import DynamicsTask
from bnode.training.chains.exact.integrator import Walk
from tests.data.uploading import Uploaded
from tests.dynamics import subjects
from tests.dynamics.jobs import DECAY, DECAY_TABLE, SeriesJob, csv, normal, prepare, refusal
from tests.models.test_dense import kernel_noise

TIMES = np.arange(40) / 2
NOISE = np.random.default_rng(0).normal(0, 0.05, 40)
DRIVEN = csv(time=TIMES, u=np.cos(TIMES), level=2 + np.sin(TIMES) + NOISE, flow=np.cos(TIMES / 2))
BY_MCLMC = {"sampler": {"type": "mclmc"}}


@settings(max_examples=10, deadline=None)
@given(st.sampled_from([-1e6, -3, 0, 40, 1e6]), st.integers(0, 2))
def test_under_any_input_it_stays_bounded_and_a_positive_state_stays_positive(drive, hidden):
    document = {"data": {"inputs": ["u"]}, "model": {"hidden_states": hidden}}
    resolved, found = prepare(DRIVEN, document)
    request = ForecastRequest(times=[0, 2, 20, 2000], inputs={"u": drive})
    draws = PriorDraws(resolved.spec, found.series, [], count=50, seed=0)
    forecast = predict(draws, request, 0.9, per_draw=True)
    assert not forecast.failed_draws
    assert all(abs(band.draws).max() < 30 for band in forecast.states.values())
    assert forecast.states["level"].draws.min() > 0 > forecast.states["flow"].draws.min()


def test_a_hidden_state_lets_it_forecast_an_oscillation(tmp_path):
    """One state alone can only rise or fall."""
    document = {
        "data": {"validation": 0.25},
        "model": {"hidden_states": 1, "networks": {"field": {"hidden": [8]}}},
        "sampler": {"chains": 2, "substeps": 48},
        "run": {"steps": 400},
    }
    job = SeriesJob(csv(time=TIMES, x=np.sin(TIMES) + NOISE), document, tmp_path).run()
    held = job.report.scores["validation"]
    assert held.rmse < 0.2 * held.blind_rmse
    assert held.coverage >= 0.8
    assert list(job.report.parameters) == ["x.initial", "x.noise"]
    assert job.report.diagnostics.mixing.quantities == 20
    assert job.report.terms == []


def test_swings_too_quick_for_long_means_still_size_the_network():
    times = np.arange(4000)
    quick = prepare(csv(time=times, x=np.sin(times / 2)), {})[0].dataset.magnitudes["x"]
    assert quick.slope / quick.deviation == pytest.approx(0.5, rel=0.25)
    white = csv(time=times, x=np.random.default_rng(0).normal(size=4000))
    assert prepare(white, {})[0].dataset.magnitudes["x"].quick_slope == 0


def test_a_job_of_an_earlier_release_is_recovered_with_the_model_that_it_had():
    times, task = np.arange(400), DynamicsTask()
    catalog = (_upload := Uploaded(csv(time=times, x=2 + np.sin(times / 2)))).catalog
    document = {"task": "dynamics", "data": {"dataset": "mine"}}
    job = task.resolve(task.with_earlier_defaults(document, catalog), catalog)
    state, slope = job.spec.model.states["x"], job.dataset.magnitudes["x"].slow_slope
    assert (state.rate, state.noise.correlated, state.initial.lower) == ("field(x)[0]", None, None)
    assert job.spec.model.networks["field"].output_scale == pytest.approx([2 * slope], rel=1e-5)
    assert (job.spec.sampler.type, job.spec.run.steps) == ("nuts", 1000)


@pytest.mark.parametrize(
    ("changes", "kind", "until"),
    [
        ({}, "mclmc", "converged"),
        ({"sampler": {"chains": 2}, "run": {"max_seconds": 20}}, "mclmc", "converged"),
        ({"run": {"steps": 100}}, "mclmc", None),
        ({"sampler": {"target_acceptance": 0.9}}, "nuts", None),
        (DECAY, "nuts", None),
    ],
)
def test_a_network_gets_mclmc_until_it_converges_unless_the_job_says_otherwise(
    changes, kind, until
):
    spec = prepare(DECAY_TABLE, changes)[0].spec
    assert (spec.sampler.type, spec.run.until) == (kind, until)
    assert prepare(DECAY_TABLE, spec.model_dump(mode="json"))[0].spec == spec


def test_a_record_too_long_for_the_time_allowed_is_warned_of_at_once():
    times = np.arange(30_000)
    table = csv(time=times, u=np.cos(times / 9), x=np.sin(times / 9))
    (warning,) = prepare(table, {"data": {"inputs": ["u"]}})[0].warnings
    assert "will overrun its 300 s" in warning
    assert not prepare(DRIVEN, {"data": {"inputs": ["u"]}})[0].warnings


@pytest.mark.parametrize(
    ("table", "document", "words"),
    [
        (DECAY_TABLE, merge(DECAY, {"model": {"hidden_states": 1}}), "with no states"),
        (DECAY_TABLE, merge(DECAY, {"model": {"states": {"x": {"latent": True}}}}), "not observed"),
        (DRIVEN, {"model": {"hidden_states": 63}}, "64 states"),
        (DECAY_TABLE, {"sampler": {"type": "mclmc", "temperature": 0.5}}, "has none"),
        (DECAY_TABLE, BY_MCLMC | {"data": {"batch_size": 1}}, "MCLMC needs all the data"),
        (subjects.record()[0], subjects.job(**subjects.VARIES) | BY_MCLMC, "a population"),
    ],
)
def test_what_it_cannot_do_is_refused(table, document, words):
    assert words in refusal(table, document)


def test_mclmc_has_the_posterior_of_a_linear_regression(tmp_path):
    state = {"rate": "a + b * t", "initial": normal(0, 3), "noise": {"scale": 0.5}}
    model = {"states": {"x": state}, "parameters": {"a": normal(0, 3), "b": normal(0, 3)}}
    times, seen = TIMES[:8], np.sin(TIMES[:8])
    document = {
        "model": model,
        "sampler": {"type": "mclmc", "substeps": 32},
        "run": {"steps": 2000},
    }
    job = SeriesJob(csv(time=times, x=seen), document, tmp_path).run()
    basis = np.column_stack([1 + 0 * times, times, times**2 / 2])
    covariance = np.linalg.inv(np.eye(3) / 9 + basis.T @ basis / 0.25)
    exact = stats.norm(covariance @ basis.T @ seen / 0.25, covariance.diagonal() ** 0.5)
    draws = np.column_stack([job.draws(name) for name in ("x.initial", "a", "b")])
    for share in (0.05, 0.5, 0.95):
        np.testing.assert_allclose((draws < exact.ppf(share)).mean(axis=0), share, atol=0.03)
    assert job.report.verdict.status == "converged"


def test_mclmc_has_no_bias_in_a_funnel(tmp_path):
    """The less the noise, the more sharply three observations fix their level."""
    noise = {"scale": {"type": "lognormal", "loc": -1, "scale": 1}}
    model = {"states": {"x": {"rate": "0", "initial": normal(0, 3), "noise": noise}}}
    seen, document = np.array([1, 1.1, 0.95]), {"model": model, "run": {"steps": 3000}}
    document["sampler"] = {"type": "mclmc", "substeps": 16, "energy_error": 0.1}
    draws = SeriesJob(csv(time=range(3), x=seen), document, tmp_path).run().draws("x.noise")
    logs = np.linspace(-7, 3, 1001)
    heights = [
        stats.multivariate_normal.logpdf(seen, cov=9 + np.exp(2 * it) * np.eye(3)) for it in logs
    ]
    shares = softmax(heights + stats.norm.logpdf(logs, -1)).cumsum()
    exact = np.exp(logs[shares.searchsorted([0.05, 0.5, 0.95])])
    np.testing.assert_allclose((draws[:, None] < exact).mean(axis=0), [0.05, 0.5, 0.95], atol=0.03)


def test_the_compiled_step_is_the_plain_one_whether_it_passes_its_test_or_not():
    run = {"sampler": {"chains": 12, "substeps": 5}, "run": {"steps": 2, "burn_in": 0}}
    resolved, found = prepare(DECAY_TABLE, merge(DECAY | BY_MCLMC, run))
    models = [DynamicsModel(resolved.spec, found) for _ in range(12)]
    integrator = CpuIntegrator(models)
    positions = torch.tensor(
        np.array([models[0].init(np.random.default_rng(it)) for it in range(12)])
    )
    sizes, keys = torch.logspace(-2, 0, 12).double(), torch.arange(12)
    sampler = MCLMC(sizes, torch.ones_like(sizes), 0.5 + positions.abs())
    state = sampler.init(positions, integrator.density, torch.ones_like)
    uniform = torch.special.ndtr(-kernel_noise(~keys, 0, positions[:, :2])).T
    expected, passed, info = sampler.adjusted_step(
        state, integrator.density, 5, uniform, kernel_noise(keys, 0, positions)
    )
    metrics = integrator.advance(Walk(state, sampler, sizes.new_zeros(12, 2), keys), range(1, 2), 5)
    assert metrics[:, 0, -1].tolist() == passed.tolist()
    assert metrics[:, 0, 3].tolist() == info.diverging.tolist()
    torch.testing.assert_close(metrics[:, 0, 2], info.energy_error, rtol=0.02, atol=1e-3)
    assert 0 < passed.sum() < 12
    torch.testing.assert_close(state, expected, rtol=1e-3, atol=1e-3)


def test_mclmc_that_is_stopped_and_extended_has_the_draws_of_one_run(tmp_path):
    document = {"sampler": {"chains": 3, "substeps": 3}, "run": {"steps": 80, "burn_in": 30}}
    whole = SeriesJob(DECAY_TABLE, document, tmp_path / "whole").run()
    parts = SeriesJob(DECAY_TABLE, merge(document, {"run": {"steps": 50}}), tmp_path / "parts", 1)
    assert parts.run().report is None
    parts.stop_after = 100
    parts.spec = extend(parts.run().spec, 30)
    parts.run()
    np.testing.assert_array_equal(parts.draws("field.0.weight"), whole.draws("field.0.weight"))
    assert parts.report.diagnostics.transitions == whole.report.diagnostics.transitions
    _, metrics = whole.rounds[-1]
    assert {
        "loss",
        "energy_error",
        "diverging",
        "failed_solves",
        "acceptance_rate",
    } <= metrics.keys()
    assert (metrics["nfe"] >= 7).all()


def test_mclmc_never_moves_to_where_a_solve_fails_and_says_how_often_it_tried(tmp_path):
    """Beyond k = 1 the state blows up within the record. The data say nothing of k."""
    states = {
        "x": {"rate": "0", "initial": normal(), "noise": {"scale": 1}},
        "y": {"rate": "k * y^2", "initial": 1},
    }
    document = BY_MCLMC | {"model": {"states": states, "parameters": {"k": normal()}}}
    job = SeriesJob(csv(time=[0, 1], x=[0, 1]), document | {"run": {"steps": 200}}, tmp_path).run()
    model, transitions = (
        DynamicsModel(job.spec, job.measurements),
        job.report.diagnostics.transitions,
    )
    assert model(np.array([1.01, 0]))[0] == -np.inf
    assert job.draws("k").max() < 1
    assert transitions.failed_solves == transitions.diverging
    assert sum(transitions.diverging) > 0
    assert "divergences" in job.findings


def test_the_report_shows_a_learned_term_with_the_range_that_the_data_cover(tmp_path):
    """The true term is x / 2, and x falls from 5 to 0.3."""
    times = np.arange(24) / 4
    table = csv(time=times, x=5 * np.exp(-times / 2) + NOISE[:24] / 2, heat=[20] * 24)
    model = {"states": {"x": {"rate": "-loss(max(x, 0), heat)"}}, "networks": {"loss": {}}}
    document = {"data": {"inputs": ["heat"]}, "model": model, "run": {"steps": 400}}
    document["sampler"] = {"chains": 2, "substeps": 32}
    (term,) = SeriesJob(table, document, tmp_path).run().report.terms
    assert (term.term, term.argument) == ("loss(max(x, 0), heat)", "max(x, 0)")
    assert term.others == {"heat": 20}
    assert term.covered == pytest.approx([5 * np.exp(-times[-1] / 2), 5], abs=0.1)
    points, (lowest, _, median, _, highest) = np.array(term.points), np.array(term.outputs)
    inside = (term.covered[0] < points) & (points < term.covered[1])
    np.testing.assert_allclose(median[inside], points[inside] / 2, atol=0.2)
    assert (abs(median - points / 2) < highest - lowest)[inside].all()  # That is 3.3 deviations.
    assert (highest - lowest)[-1] > 2 * np.median((highest - lowest)[inside])
