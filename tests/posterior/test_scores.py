import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.metrics import accuracy_score, log_loss

from bnode.posterior.scores import score_classes


def test_accuracy_and_nll_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    log_probabilities = log_softmax(2 * random.normal(size=(300, 4)), axis=1)
    labels = random.integers(4, size=300)
    scores = score_classes(log_probabilities, labels)
    assert scores.examples == 300
    assert scores.accuracy == accuracy_score(labels, log_probabilities.argmax(axis=1))
    assert scores.nll == pytest.approx(log_loss(labels, np.exp(log_probabilities)))


def test_calibration_errors_in_different_bins_add_and_do_not_cancel():
    probabilities = np.repeat([[0.9, 0.1], [0.55, 0.45]], [10, 30], axis=0)
    labels = np.repeat([0, 1, 0], [5, 5, 30])
    assert score_classes(np.log(probabilities), labels).ece == pytest.approx(
        0.25 * 0.4 + 0.75 * 0.45
    )


def test_calibrated_predictions_have_no_calibration_error():
    assert score_classes(np.log([[0.75, 0.25]] * 4), np.array([0, 0, 0, 1])).ece == pytest.approx(0)


def test_a_certain_mistake_has_a_finite_nll_and_counts_in_the_last_bin():
    scores = score_classes(np.array([[1e-15, -2000.0]]), np.array([1]))
    assert (scores.accuracy, scores.nll, scores.ece) == pytest.approx((0, 2000, 1))
