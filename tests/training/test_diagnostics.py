import numpy as np
import pytest
import torch
from scipy.stats import norm

from bnode.data.arrays import Examples
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.report import builder
from bnode.posterior.report.network.checks import check_tolerance, choose_probes, trace
from bnode.posterior.report.network.draws import ChosenDraws
from bnode.posterior.report.network.findings import Evidence, judge
from bnode.posterior.report.schema import Diagnostics
from bnode.spec.network.job import with_solvers
from tests.devices import ON_EACH_DEVICE
from tests.training.conjugate import NOISE, assessed, plane_job, store, white
from tests.training.jobs import LOGITS, POOLED, Job, evaluate, ode_model, small_spec


def chosen(spec, stored, device="cpu"):
    model = DrawnNetwork.of_job(spec, stored.manifest, torch.device(device)).model
    return ChosenDraws(builder.ReportBuilder(stored), 256, model, spec.data.batch_size)


@ON_EACH_DEVICE
@pytest.mark.parametrize("quantities", [100, 1000])
def test_traces_hold_each_chains_predictions_and_log_density_in_order(tmp_path, quantities, device):
    spec, splits = plane_job()
    stored, probes = store(tmp_path, splits, white(2, 5)), choose_probes(splits, quantities)
    traces = trace(chosen(spec, stored, device), probes, 200)
    assert len(traces.names) == len(traces.predictions) == min(quantities, 500)
    inputs, labels = probes[-1].inputs, probes[-1].labels[:, 0]
    for number, draw in enumerate(stored.read(range(5))):
        weights = np.append(draw["layers.0.weight"], draw["layers.0.bias"])
        means = inputs @ weights[:2] + weights[2]
        density = 200 * norm.logpdf(labels, means, NOISE).mean() + norm.logpdf(weights).sum()
        assert traces.log_density[divmod(number, 5)] == pytest.approx(density, rel=1e-5)
        assert traces.predictions[-1][divmod(number, 5)] == pytest.approx(means[-1], rel=1e-5)
    assert traces.names[-1] == f"train[{probes[-1].indices[-1]}]: mean of target 0"


@ON_EACH_DEVICE
@pytest.mark.parametrize(
    ("solver", "sound"),
    [
        ({}, True),
        ({"method": "rk4", "step_size": 0.25}, True),
        ({"method": "rk4", "step_size": 100}, False),
        ({"method": "bosh3", "rtol": 3, "atol": 3}, False),
    ],
)
def test_predictions_that_depend_on_the_solver_are_found(tmp_path, solver, sound, device):
    model = ode_model(**solver)
    model["layers"][3]["time_span"] = [0, 6]
    job = Job(small_spec(model=model, run={"steps": 2}), tmp_path).run()
    check = check_tolerance(chosen(job.spec, job.stored, device), job.splits.train.inputs[:50])
    assert (check.draws, check.examples) == (2, 50)
    assert 0 < check.mean_change < check.max_change
    verdict = judge(Evidence(job.spec, [], {}, Diagnostics(tolerance=check), [], True))
    assert [finding.code for finding in verdict.findings] == ([] if sound else ["tolerance"])


def test_solvers_are_changed_inside_other_blocks():
    *_, hidden, block, _ = ode_model(engine="torch")["layers"]
    nested = {"type": "residual", "layers": [hidden], "shortcut": [block]}
    spec = small_spec(model={"layers": [*POOLED, hidden, nested, LOGITS]})
    expected = spec.model_dump()
    expected["model"]["layers"][3]["shortcut"][0]["solver"]["engine"] = "auto"
    assert with_solvers(spec, lambda _: {"engine": "auto"}).model_dump() == expected


def test_a_regression_is_less_sure_of_inputs_far_from_its_own(tmp_path):
    far = Examples(np.float32(20 + white(1, 30)[0, :, :2]), np.zeros(30))
    scores = assessed(tmp_path, white(2, 10), outside=far).scores
    for split in scores.values():
        separation = split.out_of_distribution
        assert (separation.examples, separation.auroc) == (30, {"deviation": 1})


def test_a_check_that_fails_is_a_warning_and_leaves_the_rest(tmp_path, monkeypatch):
    def broken(_):
        raise ArithmeticError("no luck")

    monkeypatch.setattr(builder, "measure_mixing", broken)
    job = Job(small_spec(run={"steps": 2}), tmp_path).run()
    result = evaluate(job)
    assert result.diagnostics.failures == ["The report lacks R-hat and ESS: no luck."]
    assert result.diagnostics.tolerance
    assert any("no luck" in warning for warning in job.warnings)
    statuses = {finding.code: finding.status for finding in result.verdict.findings}
    assert statuses["check_failed"] == "inconclusive"


def test_draws_that_are_all_one_point_are_warned_of(tmp_path):
    spec = small_spec(sampler={"step_size": 1e-30}, run={"steps": 3})
    job = Job(spec, tmp_path).run()
    evaluate(job)
    assert any("all one point" in warning for warning in job.warnings)
