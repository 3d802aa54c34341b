"""Jobs of MCLMC, NUTS and their baselines: their answers, and what every sampler has to keep."""

import numpy as np
import pytest

from benchmarks.posteriors import regressions
from benchmarks.posteriors.fitting import fit
from bnode import posterior
from bnode.posterior.report.schema import Status
from bnode.spec.extension import extend
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import evaluate, final_report
from tests.training.tables import blobs, dense, noise_of, ode, table_job, wavy

LEARNED = {"type": "gaussian", "noise": "learned"}
UNCOMPILED = {"layers": [dense(4, "tanh"), {"type": "layer_norm"}, dense(1)]}
RUN = {"steps": 40, "burn_in": 20, "thin": 2}
JOBS = {
    "mclmc": {"sampler": {"type": "mclmc", "substeps": 3, "chains": 3}},
    "plain mclmc": {"model": UNCOMPILED, "run": RUN},
    "nuts": {"sampler": {"type": "nuts", "chains": 2, "max_depth": 4}, "run": RUN},
    "plain nuts": {
        "model": UNCOMPILED,
        "sampler": {"type": "nuts", "chains": 1, "max_depth": 2},
        "run": RUN,
    },
    "sghmc with inferred scales and a learned noise": {
        "sampler": {"type": "sghmc", "chains": 2},
        "prior": {"type": "hierarchical"},
        "likelihood": LEARNED,
        "run": RUN,
    },
    "laplace": {"sampler": {"type": "laplace", "chains": 2, "weights": "all"}, "run": RUN},
    "ensemble": {"sampler": {"type": "ensemble", "chains": 2, "step_size": 0.3}, "run": RUN},
}


def codes(report):
    return {finding.code for finding in report.verdict.findings}


@ON_EACH_DEVICE
@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_is_stopped_and_extended_has_the_draws_of_one_that_was_not(
    name, device, tmp_path
):
    whole = table_job(tmp_path / "whole", device, **JOBS[name]).run()
    broken, steps = table_job(tmp_path / "broken", device, **JOBS[name]), whole.spec.run.steps
    broken.spec = extend(whole.spec, -6)
    for broken.stop_after in (1, steps // 4, steps // 2 + 3, np.inf):
        broken.run()
    broken.spec = whole.spec
    broken.run()
    for chain in range(whole.spec.sampler.chains):
        np.testing.assert_array_equal(broken.flat_draws(chain), whole.flat_draws(chain))
    assert len(whole.metrics["loss"]) == len(whole.metrics["host_rss_bytes"]) == steps
    assert evaluate(whole, device).scores["validation"].rmse > 0


@pytest.mark.parametrize(
    ("kind", "rows", "sampler", "run"),
    [
        ("linear", 100, {"type": "mclmc"}, {"steps": 8000, "burn_in": 2000, "thin": 6}),
        ("linear", 10_000, {"type": "mclmc"}, {"steps": 5000, "burn_in": 2000, "thin": 3}),
        ("logistic", 300, {"type": "mclmc"}, {"steps": 8000, "burn_in": 2000, "thin": 6}),
        ("linear", 100, {"type": "nuts"}, {"steps": 1000, "burn_in": 300, "thin": 1}),
        ("logistic", 300, {"type": "nuts"}, {"steps": 1000, "burn_in": 300, "thin": 1}),
    ],
)
@ON_EACH_DEVICE
def test_a_regression_has_its_exact_posterior(kind, rows, sampler, run, device):
    document = {"model": regressions.MODEL, "sampler": sampler, "run": run}
    result = fit(document, regressions.simulate(kind, rows, seed=3, correlation=0.8), device)
    means, deviations = regressions.exact_moments(result.spec, result.splits)
    draws = np.concatenate(result.draws)
    np.testing.assert_allclose(draws.std(axis=0), deviations, rtol=0.08)
    np.testing.assert_allclose((draws.mean(axis=0) - means) / deviations, 0, atol=0.12)
    assert codes(result.report) <= {"overconfident", "underconfident"}


@pytest.mark.parametrize("weights", ["last_layer", "all"])
@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_laplace_is_near_exact_for_a_regression_on_many_rows(kind, weights):
    document = {
        "data": {"batch_size": 900},
        "model": regressions.MODEL,
        "sampler": {"type": "laplace", "weights": weights, "learning_rate": 0.05},
        "run": {"steps": 2500, "burn_in": 500, "thin": 1},
    }
    result = fit(document, regressions.simulate(kind, 1000, seed=3, correlation=0.8))
    means, deviations = regressions.exact_moments(result.spec, result.splits)
    draws = result.draws[0, :, : len(means)]
    np.testing.assert_allclose(draws.std(axis=0), deviations, rtol=0.08)
    np.testing.assert_allclose((draws.mean(axis=0) - means) / deviations, 0, atol=0.3)
    assert (result.report.verdict.status, codes(result.report) & {"laplace"}) == (
        Status.NOT_A_POSTERIOR,
        {"laplace"},
    )


@pytest.mark.parametrize("weights", ["last_layer", "all"])
def test_laplace_predicts_well_with_a_network_and_less_surely_far_away(weights, tmp_path):
    model = {"layers": [dense(12, "tanh"), dense(12, "tanh"), dense(1)]}
    sampler = {"type": "laplace", "weights": weights, "learning_rate": 0.02}
    run = {"steps": 700, "burn_in": 600, "thin": 1}
    job = table_job(tmp_path, model=model, sampler=sampler, run=run).run()
    inputs = np.array([[0.3, 0.0], [-0.5, 0.2], [6.0, -6.0]])
    found = posterior.load(job.download(tmp_path / "draws.safetensors")).predict(inputs)
    np.testing.assert_allclose(found.mean[:2, 0], np.sin(3 * inputs[:2, 0]), atol=0.15)
    assert found.model_deviation[2] > 2 * found.model_deviation[:2].max()


def test_each_member_of_an_ensemble_is_its_best_on_the_validation_split(tmp_path):
    sampler, model = (
        {"type": "ensemble", "chains": 1, "step_size": 0.05},
        [dense(30, "relu"), dense(3)],
    )
    run = {"steps": 300, "burn_in": 299, "thin": 1}
    job = table_job(
        tmp_path, table=blobs(3), model={"layers": model}, sampler=sampler, run=run
    ).run()
    losses = job.metrics["validation_loss"]
    assert losses[-1] > 1.2 * np.nanmin(losses)
    assert evaluate(job).scores["validation"].nll == pytest.approx(np.nanmin(losses), rel=1e-4)


def test_a_learned_noise_follows_the_input_in_scores_and_predictions(tmp_path):
    model, run = (
        {"layers": [dense(8, "tanh"), dense(1)]},
        {"steps": 3000, "burn_in": 2000, "thin": 20},
    )
    job = table_job(tmp_path, table=wavy(600), model=model, likelihood=LEARNED, run=run).run()
    inputs = np.array([[-0.8, 0.0], [0.0, 0.5], [0.8, -0.5]])
    found = posterior.load(job.download(tmp_path / "draws.safetensors")).predict(
        inputs, per_draw=True
    )
    assert found.draw_noise.shape == found.draw_means.shape == (3, 50, 3, 1)
    np.testing.assert_allclose(found.deviation[:, 0], noise_of(inputs), rtol=0.25)
    np.testing.assert_allclose(found.upper - found.lower, 2 * 1.96 * found.deviation, rtol=0.03)

    held_out, scores = job.splits.held_out["validation"], evaluate(job).scores["validation"]
    each = posterior.load(tmp_path / "draws.safetensors").predict(held_out.inputs[:], per_draw=True)
    densities = np.exp(-(((held_out.labels - each.draw_means) / each.draw_noise) ** 2) / 2)
    mixture = (densities / each.draw_noise).mean(axis=(0, 1)) / np.sqrt(2 * np.pi)
    assert scores.nll == pytest.approx(-np.log(mixture).mean(), abs=1e-4)


@pytest.mark.parametrize("true_scale", [0.02, 3.0])
def test_a_hierarchical_prior_finds_the_scale_of_the_weights(true_scale):
    """With fewer rows than weights, the draws' spread in the unseen directions is the prior's."""
    random = np.random.default_rng(0)
    inputs, weights = random.normal(size=(60, 100)), random.normal(0, true_scale, 100)
    document = {
        "data": {"scale": "none", "validation": 0},
        "model": regressions.MODEL,
        "likelihood": {"type": "gaussian", "noise": true_scale},
        "prior": {"type": "hierarchical", "scale": 0.1, "degrees_of_freedom": 0.5},
        "sampler": {"type": "mclmc", "chains": 2, "substeps": 10},
        "run": {"steps": 1000},
    }
    draws = fit(document, regressions.Table(inputs, inputs @ weights)).draws
    assert draws[..., :100].std() == pytest.approx(true_scale, rel=0.3)


@ON_EACH_DEVICE
def test_many_short_chains_pass_by_nested_rhat_only_once_they_forget_their_starts(device, tmp_path):
    def report(name, burn_in):
        run = {"steps": burn_in + 16, "burn_in": burn_in, "thin": 1}
        model, sampler = {"layers": [dense(3, "tanh"), dense(2)]}, {"chains": 128}
        job = table_job(
            tmp_path / name, device, blobs(2, 40), model=model, sampler=sampler, run=run
        )
        assert job.run().rounds[0][1]["loss"].shape[0] == 64
        return final_report(job.sampled, job.splits, job, device)

    assert {"rhat", "log_density"} & codes(report("early", 8))
    late = report("late", 800)
    assert late.diagnostics.mixing.rhat.worst_tenth > 1.1
    assert (late.verdict.status, "short_chains" in codes(late)) == (
        Status.CONVERGED_WITH_CAVEATS,
        True,
    )


def test_an_adaptive_block_gets_fixed_steps_and_the_report_checks_them(tmp_path):
    block = ode(dense(3, "tanh"), solver={}, time_span=[0, 3])
    job = table_job(tmp_path, model={"layers": [dense(3), block, dense(1)]}).run()
    assert job.spec.model.layers[1].solver.step_size == 1.5
    assert evaluate(job).diagnostics.tolerance.mean_change > 0
