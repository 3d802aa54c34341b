"""What the verdict on a dynamics job lets pass, and what it does not."""

import numpy as np
import pytest

from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.convergence import convergence_findings
from bnode.posterior.report.mixing import Traces, measure_mixing
from bnode.posterior.report.schema import ParameterSummary
from tests.dynamics.jobs import DECAY, DECAY_TABLE, SeriesJob, csv, fault, normal


@pytest.mark.parametrize(
    ("draws", "rhat", "bulk", "tail", "codes"),
    [
        (1000, 1.009, 400, 400, []),
        (1000, 1.011, 400, 400, ["rhat"]),
        (1000, 1.009, 399, 400, ["ess"]),
        (1000, 1.009, 400, 399, ["ess"]),
        (64, 1.04, 100, 50, []),
    ],
)
def test_a_parameter_meets_the_limits_for_the_draws_of_its_summary(draws, rhat, bulk, tail, codes):
    exact = np.random.default_rng(0).normal(size=(2, 4, 64))
    mixing = measure_mixing(Traces(list(range(64)), ["x"], exact[1:], exact[0]))
    summary = ParameterSummary.model_construct(rhat=rhat, ess_bulk=bulk, ess_tail=tail)
    findings = convergence_findings(mixing, {"k": summary}, draws, final=True)
    assert [finding.code for finding in findings] == codes


def test_a_forecast_that_a_constant_beats_is_a_poor_fit(tmp_path):
    job = SeriesJob(*fault("overshoot"), tmp_path).run()
    held = job.report.scores["validation"]
    assert (held.rmse, held.blind_rmse) == pytest.approx((761, 68), rel=0.1)
    assert job.report.verdict.status == "poor_fit"
    assert "RMSE is" in job.findings["worse_than_blind"].message
    assert "CRPS is" in job.findings["worse_than_blind"].message
    assert any("no better than a constant" in each for each in job.predict([1]).warnings)


def test_the_summary_gives_each_variables_error_in_its_own_units(tmp_path):
    times = np.arange(8.0)
    table = csv(time=times, x=np.cos(times), y=1000 * np.sin(times))
    model = {"states": {"x": {"rate": "0"}, "y": {"rate": "0"}}}
    report = SeriesJob(table, {"model": model, "run": {"steps": 40}}, tmp_path).run().report
    for name, scores in report.scores["train"].states.items():
        assert f"{scores.rmse:.3g} for {name} (a constant's is" in report.verdict.summary


def test_it_is_none_if_only_noise_is_left_to_forecast(tmp_path):
    times = np.arange(40) / 2
    seen = np.exp(-times) * np.cos(3 * times) - np.random.default_rng(3).normal(0, 0.05, 40)
    states = {"x": {"rate": "-k * x - 3 * y"}, "y": {"rate": "3 * x - k * y", "initial": 0}}
    model = {"states": states, "parameters": {"k": normal(1, lower=0)}}
    short = {"data": {"validation": 0.2}, "sampler": {"chains": 1}, "run": {"steps": 200}}
    job = SeriesJob(csv(time=times, x=seen), {"model": model} | short, tmp_path).run()
    held = job.report.scores["validation"]
    assert held.rmse > held.blind_rmse
    assert job.report.verdict.status != "poor_fit"


def test_one_absurd_draw_is_a_poor_fit(tmp_path, monkeypatch):
    draw, factors = DynamicsModel.draw, iter([1] * 9 + [[1, 1, 1000]] + [1] * 90)
    monkeypatch.setattr(DynamicsModel, "draw", lambda *given: draw(*given) * next(factors))
    short = {"sampler": {"chains": 1}, "run": {"steps": 200}}
    job = SeriesJob(DECAY_TABLE, DECAY | short, tmp_path).run()
    absurd = job.report.diagnostics.absurd_draws
    assert (job.report.verdict.status, absurd.count, absurd.first_step) == ("poor_fit", 1, 110)
