"""Jobs that name no step size, against exact posteriors."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks.posteriors import regressions
from benchmarks.posteriors.fitting import Table, fit
from benchmarks.posteriors.tables import RECOMMENDED, perceptron, read_table
from bnode.spec.dataset import Data
from bnode.spec.document import merge
from bnode.spec.extension import extend
from bnode.spec.network.estimate import traits_of
from bnode.spec.network.tuning import Gradient, Traits, TuningCalendar
from bnode.spec.sampling import Sgld
from bnode.spec.timeline import Timeline
from bnode.training.chains import graph
from tests.custom_layers import RunningCentre, spec_with
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import LOGITS, POOLED, Job, ode_model, small_spec
from tests.training.replaying import ReplayLauncher
from tests.training.test_resuming import Doomed, assert_same

CYCLES = {"type": "cyclical", "cycles": 5}


def regression(kind, rows, sampler, steps, device="cpu", **more):
    """The fit, and its deviations and its means' errors, each over the exact deviations."""
    document = {
        "data": {"batch_size": min(128, rows // 2)},
        "model": regressions.MODEL,
        "sampler": sampler,
        "run": {"steps": steps, "thin": 4},
    }
    result = fit(merge(document, more), regressions.simulate(kind, rows, seed=0), device)
    means, deviations = regressions.exact_moments(result.spec, result.splits)
    draws = np.concatenate(result.draws)
    return result, draws.std(axis=0) / deviations, (draws.mean(axis=0) - means) / deviations


def findings(result):
    return {finding.code: finding for finding in result.report.verdict.findings}


@ON_EACH_DEVICE
@pytest.mark.parametrize(
    ("kind", "rows", "sampler", "steps"),
    [
        ("linear", 20_000, {"type": "sgld"}, 3000),
        ("linear", 20_000, {"type": "sghmc", "step_size": CYCLES}, 5000),
        ("linear", 100, {"type": "psgld"}, 3000),
        ("logistic", 100_000, {"type": "baoa"}, 2500),
        ("logistic", 100, {"type": "sgnht"}, 2500),
    ],
)
def test_a_tuned_sampler_gets_the_posteriors_width(kind, rows, sampler, steps, device):
    result, widths, errors = regression(kind, rows, sampler, steps, device, run={"burn_in": 600})
    assert widths == pytest.approx(1, abs=0.15)
    assert errors == pytest.approx(0, abs=0.6)  # Three standard errors, at an ESS of 25.
    assert result.divergences == []
    assert "inflation" not in findings(result)


@pytest.mark.parametrize(("size", "grave"), [(0.03, True), (0.0005, False)])
def test_a_step_that_is_given_is_obeyed_and_the_verdict_states_its_inflation(size, grave):
    sampler = {"type": "sgld", "step_size": size, "warm_start": {"steps": 400, "step_size": 0.02}}
    run = {"burn_in": 600}
    result, widths, _ = regression("linear", 20_000, sampler, 5000, run=run)
    (stated,) = result.report.diagnostics.widenings
    assert stated == pytest.approx(widths[:4].mean(), rel=0.2)
    assert (stated > 4) == grave
    if grave:
        assert f"about {stated:.3g} times as wide" in findings(result)["inflation"].message
        assert findings(result)["inflation"].status == "not_converged"


def smooth_table(rows=400):
    """The noise is a fiftieth of the target's deviation, so curvature grows 2,500 times."""
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (rows, 3))
    return Table(x, 5 * np.sin(x[:, 0]) + 2 * x[:, 1] * x[:, 2] + random.normal(0, 0.09, rows))


def test_a_chain_stays_stable_while_its_noise_shrinks_after_tuning():
    run = {"steps": 1500, "burn_in": 40}
    document = {"model": perceptron([16, 16], "tanh"), "sampler": {"type": "sghmc"}, "run": run}
    result = fit(document, smooth_table())
    log_noise = result.draws[0, :, -1]
    assert log_noise[-1] < log_noise[0] - 1.5
    assert log_noise[20:].max() < log_noise[0]
    assert result.divergences == []


@pytest.mark.parametrize(("scale", "temperature"), [(0.3, 0.01), (1.0, 1.0)])
def test_neighbouring_settings_fit_alike(scale, temperature):
    sampler = {"type": "sghmc", "temperature": temperature}
    document = {
        "model": perceptron([16, 16], "tanh"),
        "sampler": sampler,
        "prior": {"scale": scale},
    }
    result = fit(document | {"run": {"steps": 1500}}, smooth_table())
    assert result.report.scores["validation"].rmse < 0.25


@pytest.mark.parametrize(
    ("name", "model", "steps", "changes"),
    [
        ("energy", perceptron([32, 32], "tanh"), 2000, {"sampler": {"step_size": CYCLES}}),
        ("energy", perceptron([16] * 4, "relu"), 20_000, {"sampler": {"chains": 1}}),
        ("yacht", perceptron([16] * 4, "relu"), 20_000, {"sampler": {"chains": 1}}),
        *(
            (
                "energy",
                perceptron([32, 32], "tanh"),
                2000,
                {"prior": {"scale": s}, "sampler": sampler},
            )
            for s in (0.3, 1.0)
            for sampler in ({"temperature": t, "chains": 1} for t in (0.01, 0.1, 1.0))
        ),
    ],
)
def test_real_tables_are_fitted_closely(test_data, name, model, steps, changes):
    document = merge({"model": model, "sampler": RECOMMENDED, "run": {"steps": steps}}, changes)
    result = fit(document, read_table(test_data, name))
    assert result.report.scores["validation"].rmse < 1
    assert np.exp(result.draws[..., -1]).max() < 0.1


@ON_EACH_DEVICE
@pytest.mark.parametrize("with_prior", [False, True])
def test_an_adam_ensemble_fits_its_noise(with_prior, device):
    sampler = {"type": "adam", "chains": 2, "step_size": 0.003, "with_prior": with_prior}
    document = {"model": perceptron([16, 16], "tanh"), "sampler": sampler, "run": {"steps": 600}}
    result = fit(document | {"data": {"test": 0.3}}, smooth_table(), device)
    noise = np.exp(result.draws[..., -1]).mean() * result.splits.target_scaling.deviation[0]
    assert noise == pytest.approx(result.report.scores["test"].rmse, rel=0.35)


def test_an_adam_ensembles_intervals_suit_its_errors_on_a_real_table(test_data):
    sampler = {"type": "adam", "chains": 4}
    document = {"model": perceptron([32, 32], "tanh"), "sampler": sampler, "run": {"steps": 1000}}
    result = fit(document, read_table(test_data, "yacht"))
    noise = np.exp(result.draws[..., -1]).mean() * result.splits.target_scaling.deviation[0]
    assert result.report.scores["validation"].rmse < 1
    assert 2 < 2 * 1.96 * noise < 4.5


def test_the_default_prior_divides_by_fan_in_and_a_given_scale_does_not():
    priors = [small_spec(**keys).prior for keys in ({}, {"prior": {"type": "laplace"}})]
    assert [(prior.scale, prior.fan_in) for prior in priors] == [(2, True)] * 2
    assert not small_spec(prior={"scale": 1.0}).prior.fan_in
    assert small_spec(prior={"fan_in": True}).prior.scale == 1


def test_the_default_prior_keeps_a_deep_network_in_bounds_on_little_data():
    document = {
        "data": {"batch_size": 16},
        "model": perceptron([64] * 6, "relu"),
        "likelihood": {"type": "gaussian", "noise": 2.0},
        "sampler": {"type": "sgld", "step_size": 0.002},
        "run": {"steps": 1500},
    }
    result = fit(document, smooth_table(rows=24))
    assert result.divergences == []
    # The 20,000 weights between hidden layers have settled at a deviation of 2 / √64.
    hidden = result.draws[0, -1, 256:-65].reshape(5, -1)[:, :-64]
    assert hidden.std() == pytest.approx(0.25, rel=0.1)


DROPOUT = {"layers": [*POOLED, {"type": "dropout", "rate": 0.1}, LOGITS]}
WAYS = {
    Gradient.CONTROLLED: {"model": ode_model()},
    Gradient.PLAIN: {"model": {"layers": [{"type": "flatten"}, *DROPOUT["layers"][2:]]}},
    Gradient.WHOLE: {"model": DROPOUT},
}


def tuned_spec(kind, chains):
    sampler = {"type": "sghmc", "chains": chains, "step_size": {"type": "cyclical", "cycles": 2}}
    run = {"steps": 104, "burn_in": 60, "thin": 2, "checkpoint_seconds": 0}
    spec = small_spec(**WAYS[kind], sampler=sampler, run=run)
    assert (
        traits_of(spec.model, (1, 28, 28))
        .plan_gradients(spec.data, 1293, tuned=spec.sampler.is_tuned)
        .kind
        is kind
    )
    return spec


@ON_EACH_DEVICE
@pytest.mark.parametrize("kind", WAYS)
def test_a_tuned_job_killed_in_each_part_ends_as_if_it_had_not_been(
    tmp_path, monkeypatch, kind, device
):
    monkeypatch.setattr(graph, "SNAPSHOT_STEPS", 4)
    monkeypatch.setattr(graph, "GPU_SNAPSHOT_STEPS", 4)
    spec = tuned_spec(kind, chains=2 if device == "cuda" else 1)
    job = Doomed(spec, tmp_path / "killed", device)
    for step in (20, 49, 57, 83):
        job.die_at(step)
    calm = Job(spec, tmp_path / "calm", device).run()
    assert_same(job.run(), calm)
    assert job.widenings == calm.widenings is not None


@ON_EACH_DEVICE
def test_a_tuned_job_whose_layer_has_changing_buffers_resumes_exactly(
    tmp_path, monkeypatch, device
):
    sampler, run = {"type": "sghmc", "step_size": None}, {"steps": 520, "burn_in": 500}
    spec = spec_with(monkeypatch, RunningCentre, sampler=sampler, run=run)
    job = Job(spec, tmp_path / "stopped", device, stop_after=450).run()
    job.stop_after = math.inf
    assert_same(job.run(), Job(spec, tmp_path / "calm", device).run())


class Remembering(nn.Module):
    """It holds a tensor that is part of a graph, and so cannot be copied."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, values):
        self.last = values * self.gain
        return self.last


def test_a_layer_that_cannot_be_copied_is_measured_too(tmp_path, monkeypatch):
    job = Job(spec_with(monkeypatch, Remembering, run={"steps": 110}), tmp_path).run()
    assert job.widenings[0] > 1


def test_a_tuned_job_that_is_extended_begins_with_the_shorter_one(tmp_path):
    sampler = {"type": "sghmc", "step_size": CYCLES}
    document = {"model": regressions.MODEL, "sampler": sampler, "run": {"steps": 130}}
    spec, splits = regressions.simulate("linear", 10_000, seed=0).prepare(document)
    job = Job(spec, tmp_path / "short", splits=splits).run()
    job.spec = extend(spec, 40)
    assert_same(job.run(), Job(job.spec, tmp_path / "long", splits=splits).run())


def test_a_replayed_step_sees_each_new_anchor_and_tuning(tmp_path, monkeypatch):
    document = {"model": regressions.MODEL, "sampler": {"type": "sghmc"}, "run": {"steps": 220}}
    spec, splits = regressions.simulate("linear", 10_000, seed=0).prepare(document)
    eager = Job(spec, tmp_path / "eager", splits=splits).run()
    monkeypatch.setattr(graph, "EagerLauncher", ReplayLauncher)
    assert_same(Job(spec, tmp_path / "replayed", splits=splits).run(), eager)


@given(
    burn_in=st.integers(0, 3000),
    examples=st.integers(10, 10**6),
    values=st.integers(1, 10**6),
    perturbed=st.booleans(),
)
def test_tuning_begins_after_the_descent_and_ends_with_burn_in(
    burn_in, examples, values, perturbed
):
    timeline = Timeline(Sgld(type="sgld"), burn_in + 100, burn_in)
    plan = Traits(values, is_random=perturbed).plan_gradients(
        Data(dataset="any", batch_size=10), examples, tuned=True
    )
    calendar, stops = TuningCalendar(timeline, plan), [timeline.warm_steps]
    while (stop := calendar.next_stop(stops[-1])) < timeline.steps:
        assert stop > stops[-1]
        stops.append(stop)
    tunings = list(filter(calendar.is_tuning, stops))
    assert tunings == list(filter(calendar.is_tuning, range(timeline.steps)))
    assert (tunings[0], tunings[-1]) == (timeline.warm_steps, burn_in)
    assert not calendar.is_settling(tunings[0])
