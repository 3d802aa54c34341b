"""The report that any kind of job can make from its named draws."""

import json

import numpy as np
import pytest

from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Evaluation, Finding, Transitions
from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import encode_shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import LocalStore


def exact(chains=4, draws=1000):
    return np.random.default_rng(0).normal([1, -2], [1, 3], (chains, draws, 2))


@pytest.fixture
def report_of(tmp_path):
    def log_density(draw):
        return -((draw["a"] - 1) ** 2) / 2 - (draw["b"] + 2) ** 2 / 18

    def report(values, inputs=None, final=True, **options):
        layout = DrawLayout(chains=len(values), parameters={"a": (), "b": ()}, precision="float64")
        store, steps = LocalStore(tmp_path), list(range(values.shape[1]))
        stored = StoredDraws(
            store, layout, [encode_shard(layout, steps, values).write(store, 0, 1)]
        )
        builder = ReportBuilder(stored, inputs or ReportInputs(), final)
        return builder.evaluate_parameters(log_density, **options)

    return report


def codes(report):
    return [finding.code for finding in report.verdict.findings]


def test_exact_draws_have_converged_and_are_summarised(report_of):
    report = report_of(exact(), scores={"train": {"examples": 5, "nll": 1.5}}, fit="It fits.")
    assert (report.verdict.status, codes(report)) == ("converged", [])
    assert report.verdict.summary.endswith(". It fits.")
    summary = report.parameters["b"]
    assert (summary.mean, summary.sd, summary.rhat) == pytest.approx((-2, 3, 1), rel=0.05)
    assert Evaluation.model_validate(json.loads(report.model_dump_json())) == report


FLAWED = {
    "rhat": (exact() + np.array([[[0, 0]], [[0, 0]], [[0, 0]], [[0, 2]]]), "not_converged"),
    "stuck_draws": (np.concatenate([exact(3), np.zeros((1, 1000, 2))]), "not_converged"),
    "ess": (exact(draws=40).repeat(25, axis=1), "not_converged"),
    "few_draws": (exact(draws=5), "inconclusive"),
    "one_chain": (exact(chains=1), "inconclusive"),
    "check_failed": (exact() * [1, np.inf], "inconclusive"),
}


@pytest.mark.parametrize("code", FLAWED)
def test_flawed_draws_are_not_called_converged(report_of, code):
    values, status = FLAWED[code]
    report = report_of(values)
    assert code in codes(report)
    assert report.verdict.status == status


def test_a_job_adds_its_own_diagnostics_findings_and_advice(report_of):
    nuts = {"acceptance_rate": None, "n_steps": None, "reached_max_depth": None}
    transitions = Transitions(steps=1000, diverging=[3, 0, 0, 0], failed_solves=[0] * 4, **nuts)
    report = report_of(
        exact(),
        final=False,
        inputs=ReportInputs(transitions=transitions),
        findings=[Finding(code="mine", status="poor_fit", message="Bad.", advice="Fix it.")],
        advice={"divergences": "Rescale."},
    )
    assert codes(report) == ["mine", "provisional", "divergences"]
    assert (report.verdict.status, report.verdict.findings[2].advice) == ("poor_fit", "Rescale.")
