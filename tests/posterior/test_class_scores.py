from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import entropy
from sklearn import metrics

from bnode.data.arrays import Examples
from bnode.posterior.predict.network.forecasts import ClassForecast, ClassMixture
from bnode.posterior.report.network.classes import score_classes
from bnode.posterior.report.network.draws import Subset
from bnode.posterior.report.network.ranking import auroc
from bnode.posterior.report.network.scorer import measure_uncertainty
from bnode.posterior.showing import text


def predictor(log_probabilities):
    """An example's input is its number. The array is shaped [draw, example, class]."""
    return lambda rows: (ClassForecast(draw[rows]) for draw in log_probabilities)


def scored(log_probabilities, labels, limit=None):
    draws, examples, classes = np.shape(log_probabilities)
    subset = Subset.of("validation", Examples(np.arange(examples), np.array(labels)), limit)
    names = [f"class {index}" for index in range(classes)]
    return score_classes(predictor(np.array(log_probabilities)), draws, subset, labels, names)


@st.composite
def problems(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.tuples(st.integers(1, 9), st.integers(1, 60), st.integers(2, 6)))
    logits = draw(st.floats(0.1, 4)) * random.normal(size=shape)
    return log_softmax(logits, axis=2), random.integers(shape[2], size=shape[1])


@pytest.mark.filterwarnings("ignore:A single label")
@settings(max_examples=25)
@given(problems(), st.integers(1, 400))
def test_scores_agree_with_scikit_learn_in_blocks_of_any_size(problem, block_values):
    log_probabilities, labels = problem
    with patch.object(ClassMixture, "BLOCK_VALUES", block_values):
        scores, uncertainty = scored(log_probabilities, labels)
    draws, classes = np.exp(log_probabilities), np.arange(log_probabilities.shape[2])

    def expected(mean):
        return (
            metrics.accuracy_score(labels, mean.argmax(axis=1)),
            metrics.log_loss(labels, mean, labels=classes),
            np.square(mean - (labels[:, None] == classes)).sum(axis=1).mean(),
        )

    for point in (*scores.by_draws, scores):
        found = point.accuracy, point.nll, point.brier
        assert found == pytest.approx(expected(draws[: point.draws].mean(axis=0)))
    assert (scores.examples, scores.draws, scores.by_draws[0].draws) == (len(labels), len(draws), 1)
    single = scores.single_draw
    alone = np.mean([expected(draw) for draw in draws], axis=0)
    assert (single.accuracy, single.nll, single.brier) == pytest.approx(alone)

    mean = draws.mean(axis=0)
    confusion = metrics.confusion_matrix(labels, mean.argmax(axis=1), labels=classes)
    assert scores.confusion.counts == confusion.tolist()
    total = entropy(mean, axis=1)
    assert uncertainty["entropy"] == pytest.approx(total)
    disagreement = total - entropy(draws, axis=2).mean(axis=0)
    assert uncertainty["mutual_information"] == pytest.approx(disagreement, abs=1e-11)
    assert [each.index for each in scores.least_certain] == np.argsort(-total)[:24].tolist()


@settings(max_examples=25)
@given(problems())
def test_the_tables_add_up_to_the_scores(problem):
    scores, _ = scored(*problem)
    gaps = sum(row.examples * abs(row.confidence - row.accuracy) for row in scores.reliability)
    assert gaps / scores.examples == pytest.approx(scores.ece)
    assert all(row.low <= row.confidence <= row.high for row in scores.reliability)
    coverage = [point.coverage for point in scores.accuracy_by_coverage]
    assert coverage == sorted(set(coverage))
    assert (coverage[-1], scores.accuracy_by_coverage[-1].accuracy) == (1, scores.accuracy)


def test_calibration_errors_in_different_bins_add_and_do_not_cancel():
    probabilities = np.repeat([[0.9, 0.1], [0.55, 0.45]], [10, 30], axis=0)
    scores, _ = scored([np.log(probabilities)], np.repeat([0, 1, 0], [5, 5, 30]))
    assert scores.ece == pytest.approx(0.25 * 0.4 + 0.75 * 0.45)
    curve = [(point.coverage, point.accuracy) for point in scores.accuracy_by_coverage]
    assert curve == [(0.25, 0.5), (1, 0.875)]


def test_calibrated_predictions_have_no_calibration_error():
    assert scored(np.log([[[0.75, 0.25]] * 4]), [0, 0, 0, 1])[0].ece == pytest.approx(0)


def test_a_certain_mistake_has_a_finite_nll_and_counts_in_the_last_bin():
    scores, _ = scored([[[1e-15, -2000.0]]], [1])
    assert (scores.accuracy, scores.nll, scores.brier, scores.ece) == pytest.approx((0, 2000, 2, 1))


def test_of_very_many_classes_the_most_confused_are_named_and_the_rest_pooled():
    predicted = np.arange(300)
    predicted[250] = 299
    confusion = scored([log_softmax(9 * np.eye(300)[predicted], axis=1)], range(300))[0].confusion
    assert (len(confusion.classes), confusion.pooled_classes) == (49, 251)
    assert confusion.classes[-2:] == ["class 250", "class 299"]
    assert np.shape(confusion.counts) == (50, 50)
    assert (confusion.counts[47][48], confusion.counts[49][49]) == (1, 251)


def test_the_least_certain_of_a_subset_are_named_by_their_place_in_the_whole_split():
    first = np.linspace(0.99, 0.6, 100)
    scores, _ = scored([np.log(np.stack([first, 1 - first], axis=1))], [1] * 100, limit=10)
    assert scores.examples == len(scores.least_certain) == 10
    for example in scores.least_certain:
        assert (example.label, example.top[0].label) == ("class 1", "class 0")
        assert example.top[0].probability == pytest.approx(first[example.index])


@given(*[st.lists(st.integers(0, 8), min_size=1, max_size=20)] * 2)
def test_auroc_agrees_with_scikit_learn_ties_included(familiar, out_of_distribution):
    truth = [0] * len(familiar) + [1] * len(out_of_distribution)
    expected = metrics.roc_auc_score(truth, familiar + out_of_distribution)
    assert auroc(np.array(familiar), np.array(out_of_distribution)) == pytest.approx(expected)


def test_draws_that_agree_have_exactly_no_mutual_information():
    draws = [log_softmax(np.random.default_rng(0).normal(size=(50, 3)), axis=1)] * 7
    uncertainty = measure_uncertainty(predictor(draws), np.arange(50), ClassMixture, 3)
    assert not uncertainty["mutual_information"].any()


@settings(max_examples=25)
@given(problems(), st.integers(1, 400))
def test_each_classes_scores_agree_with_scikit_learn_ties_included(problem, block_values):
    log_probabilities, labels = log_softmax(problem[0][:1].round(), axis=2), problem[1]
    with patch.object(ClassMixture, "BLOCK_VALUES", block_values):
        scores, _ = scored(log_probabilities, labels)
    shares, present = np.exp(log_probabilities[0]), np.unique(labels)
    recalls = metrics.recall_score(labels, shares.argmax(axis=1), labels=present, average=None)
    assert [row.recall for row in scores.by_class] == pytest.approx(recalls)
    assert scores.balanced_accuracy == pytest.approx(recalls.mean())
    for row, index in zip(
        scores.by_class, present[: len(present) * (len(present) > 1)], strict=False
    ):
        given = labels == index, shares[:, index]
        assert row.auroc == pytest.approx(metrics.roc_auc_score(*given))
        assert row.average_precision == pytest.approx(metrics.average_precision_score(*given))


def test_a_rare_class_that_is_never_found_shows_despite_the_accuracy():
    labels = np.array([0] * 18 + [1] * 2)
    rare = np.linspace(0.01, 0.4, 20)[[*range(17), 18, 17, 19]]
    scores, _ = scored(np.log([np.column_stack([1 - rare, rare])]), labels)
    assert (scores.accuracy, scores.balanced_accuracy) == (0.9, 0.5)
    assert (scores.auroc, scores.average_precision) == pytest.approx((35 / 36, 5 / 6))
    lines = [
        line for _, line in text.scores({"scores": {"test": scores.model_dump()}}, details=False)
    ]
    assert (
        lines[1] == "class class 1: recall 0.0%  AUROC 0.972  average precision 0.833  (2 examples)"
    )
