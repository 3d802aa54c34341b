"""No prediction is trusted that a constant beats, or that an absurd draw spoils."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from bnode.data.arrays import Examples
from bnode.posterior.predict.network.forecasts import ClassForecast, ValueForecast
from bnode.posterior.report.baseline import constant_scores, worse_than_constant
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.network.classes import score_classes
from bnode.posterior.report.network.draws import Subset
from bnode.posterior.report.network.findings import Evidence, judge
from bnode.posterior.report.network.schema import ValueScores
from bnode.posterior.report.network.values import score_values
from bnode.posterior.report.schema import Diagnostics
from bnode.tasks.running import Sampled
from tests.training.conjugate import assessed, plane_job, store, white
from tests.training.jobs import LINEAR_MODEL, Job, final_report, small_spec


def codes(verdict):
    return [finding.code for finding in verdict.findings]


def verdict_on(scores):
    spec = small_spec(model=LINEAR_MODEL)
    return judge(Evidence(spec, [], {"validation": scores}, Diagnostics(), [], True))


def value_scores(labels, *forecasts):
    subset = Subset.of("validation", Examples(labels, labels), None)
    return score_values(lambda _: forecasts, len(forecasts), subset, labels)[0]


def test_a_constant_is_scored_as_a_normal_with_the_training_mean_and_deviation():
    figures = constant_scores(np.array([[1.0], [5.0]]), np.array([[3.0], [7.0]]))
    z = np.array([0, 2])
    crps = 2 * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / math.sqrt(math.pi))
    expected = math.sqrt(8), crps.mean(), -norm.logpdf([3, 7], 3, 2).mean()
    assert (figures.rmse, figures.crps, figures.nll) == pytest.approx(expected)


@pytest.mark.parametrize(("shift", "noise", "lost"), [(500, 0.5, "RMSE"), (0, 1e10, "CRPS")])
def test_a_good_nll_does_not_excuse_a_chain_that_blew_up(shift, noise, lost):
    random = np.random.default_rng(0)
    labels = 11 * random.normal(size=(200, 1))
    sound = ValueForecast(labels + 0.5 * random.normal(size=labels.shape), np.array([0.5]))
    blown = ValueForecast(sound.means + shift, np.array([noise]))
    scores = value_scores(labels, sound, sound, sound, blown)
    verdict = verdict_on(scores)
    assert scores.nll < scores.blind_nll
    assert (verdict.status, codes(verdict)) == ("poor_fit", ["worse_than_blind"])
    assert f"no better than a constant: {lost} is" in verdict.findings[0].message
    assert "well" not in verdict.summary


def test_a_score_that_is_not_a_number_beats_no_constant():
    assert [each.status for each in worse_than_constant("it", {"RMSE": (math.nan, 1)}, "")] == [
        "poor_fit"
    ]


@pytest.mark.parametrize("index", [40, 41], ids=["scored", "between the scored ones"])
def test_one_absurd_draw_is_a_poor_fit_though_every_score_is_good(tmp_path, index):
    normals = white(4, 256)
    normals[2, index] += 1000
    evaluation = assessed(tmp_path, normals)
    absurd, scores = evaluation.diagnostics.absurd_draws, evaluation.scores["validation"]
    assert scores.rmse < scores.blind_rmse / 2
    assert (evaluation.verdict.status, codes(evaluation.verdict)[0]) == ("poor_fit", "absurd_draws")
    assert (absurd.count, absurd.chains, absurd.first_step) == (1, [2], index + 1)
    assert "well" not in evaluation.verdict.summary


@pytest.mark.parametrize(("shift", "warning"), [(100, "On the training split"), (1e4, "absurd")])
def test_a_poor_fit_is_found_and_warned_of_with_nothing_held_out(tmp_path, shift, warning):
    spec, splits = plane_job(sampler={"type": "adam"})
    splits.held_out.clear()
    stored, job = store(tmp_path, splits, white(2, 1) + shift), Job(small_spec(), tmp_path)
    evaluation = final_report(Sampled(stored, ReportInputs(), spec), splits, job)
    assert (evaluation.scores, evaluation.verdict.status) == ({}, "poor_fit")
    assert warning in job.warnings[0]


@pytest.mark.parametrize(
    ("noise", "said"), [(0.3, "predict well"), (0.8, "beat a constant by less than")]
)
def test_draws_are_said_to_predict_well_only_where_the_scores_show_it(noise, said):
    random = np.random.default_rng(0)
    means = math.sqrt(1 - noise**2) * random.normal(size=(1000, 1))
    labels = means + noise * random.normal(size=means.shape)
    summary = verdict_on(value_scores(labels, ValueForecast(means, np.array([noise])))).summary
    assert f"The draws {said}" in summary
    assert summary.count("well") == said.count("well")


@pytest.mark.parametrize(
    ("copies", "said"), [(1, "too few examples to judge calibration"), (10, "underconfident")]
)
def test_iris_at_72_percent_confidence_and_93_percent_accuracy_is_not_called_calibrated(
    copies, said
):
    labels = np.arange(30 * copies) % 3
    predicted = np.where(np.arange(len(labels)) % 15, labels, (labels + 1) % 3)
    forecast = ClassForecast(np.log(np.where(np.eye(3)[predicted], 0.72, 0.14)))
    subset = Subset.of("validation", Examples(labels, labels), None)
    scores, _ = score_classes(lambda _: [forecast], 1, subset, labels, range(3))
    summary = verdict_on(scores).summary
    assert scores.ece == pytest.approx(28 / 30 - 0.72)
    assert said in summary
    assert "no clear miscalibration" not in summary


def test_stored_scores_without_a_constants_rmse_and_crps_still_open():
    labels = np.arange(5.0)[:, None]
    scores = value_scores(labels, ValueForecast(labels, np.ones(1)))
    stored = scores.model_dump(exclude={"blind_rmse", "blind_crps"})
    assert ValueScores.model_validate(stored).model_dump(exclude_unset=True) == stored
