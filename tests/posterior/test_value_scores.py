from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from scipy.special import ndtr
from scipy.stats import norm
from sklearn.metrics import root_mean_squared_error

from bnode.data.arrays import Examples
from bnode.posterior.predict.network.forecasts import ValueForecast, ValueMixture
from bnode.posterior.report.network import values
from bnode.posterior.report.network.draws import Subset


def scored(means, noise, labels):
    """From means shaped [draw, example, target], and noise shaped [draw, target]."""

    def predict(rows):
        return map(ValueForecast, means[:, rows], noise)

    subset = Subset.of("test", Examples(np.arange(len(labels)), labels), None)
    return values.score_values(predict, len(means), subset, labels)


def crps_by_its_integral(means, noise, labels):
    """∫ F² below the true value, and ∫ (1 − F)² above it."""
    offsets = np.linspace(0, 25, 2501)
    below, above = (
        ndtr(sign * ((labels - means)[..., None] - sign * offsets) / noise[:, None, :, None])
        for sign in (1, -1)
    )
    return trapezoid(below.mean(axis=0) ** 2 + above.mean(axis=0) ** 2, offsets).mean()


@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.tuples(st.integers(1, 11), st.integers(1, 8), st.integers(1, 3)),
    st.integers(1, 30),
    st.sampled_from([0, 1e8]),
)
def test_scores_agree_with_their_definitions_in_blocks_of_any_size(seed, shape, block, origin):
    random = np.random.default_rng(seed)
    means, labels = origin + random.normal(size=shape), origin + random.normal(size=shape[1:])
    noise = random.uniform(0.3, 2, size=shape[::2])
    with patch.object(ValueMixture, "BLOCK_VALUES", block):
        scores, uncertainty = scored(means, noise, labels)

    def expected(draws):
        density = norm.pdf(labels, means[draws], noise[draws, None]).prod(axis=2).mean(axis=0)
        rmse = root_mean_squared_error(labels.ravel(), means[draws].mean(axis=0).ravel())
        crps = crps_by_its_integral(means[draws], noise[draws], labels)
        return rmse, -np.log(density).mean(), crps

    for point in (scores.by_draws[len(scores.by_draws) // 2], scores):
        found = point.rmse, point.nll, point.crps
        assert found == pytest.approx(expected(slice(point.draws)), rel=1e-3)
    single, alone = scores.single_draw, [expected(slice(i, i + 1)) for i in range(shape[0])]
    assert (single.rmse, single.nll, single.crps) == pytest.approx(np.mean(alone, 0), rel=1e-3)
    deviations = np.sqrt(means.var(axis=0) + np.square(noise).mean(axis=0))
    assert uncertainty["deviation"] == pytest.approx(deviations.prod(axis=1) ** (1 / shape[2]))


def test_intervals_are_those_of_the_mixture_and_not_of_one_normal():
    labels = np.array([[-10.6], [-9.0], [10.5], [11.5], [12.0]])
    means = np.array([-10.0, 10.0])[:, None, None] + np.zeros((5, 1))
    scores, _ = scored(means, np.ones((2, 1)), labels)
    # A central interval of level p ends at ±(10 + Φ⁻¹(p)): 10, 10.84, 11.28, 11.64 and 12.33.
    coverage = {interval.level: interval.coverage for interval in scores.intervals}
    assert coverage == {0.5: 0.2, 0.8: 0.6, 0.9: 0.6, 0.95: 0.8, 0.99: 1}


def test_the_crps_from_some_pairs_of_draws_is_near_that_from_all(monkeypatch):
    random = np.random.default_rng(0)
    problem = random.normal(size=(128, 100, 1)), np.ones((128, 1)), random.normal(size=(100, 1))
    exact = scored(*problem)[0].crps
    monkeypatch.setattr(values, "MAX_PAIR_TERMS", 0)
    assert 0 < abs(scored(*problem)[0].crps / exact - 1) < 0.005


def test_the_distance_between_forecasts_is_their_total_variation():
    near, far = (ValueForecast(np.array([[mean]]), np.array([2.0])) for mean in (0.0, 3.0))
    grid = np.linspace(-20, 20, 4001)
    expected = trapezoid(np.abs(norm.pdf(grid, 0, 2) - norm.pdf(grid, 3, 2)), grid) / 2
    assert near.distance(far) == pytest.approx(expected, rel=1e-4)
