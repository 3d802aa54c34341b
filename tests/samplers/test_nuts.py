"""NUTS alone, on densities written in NumPy."""

import json

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bnode.samplers.adaptation.windows import WindowAdaptation, windows
from bnode.samplers.mcmc.nuts import NUTS


def sample(density, start, draws=1000, chains=4, warm_up=500, target_acceptance=0.8, dense=False):
    """Positions shaped [coordinate, chain, draw], and their transitions."""
    sampler = WindowAdaptation(NUTS(dense=dense), warm_up, target_acceptance)
    positions, transitions = [], []
    for generator in map(np.random.default_rng, range(chains)):
        with np.errstate(all="ignore"):
            state = sampler.init(start, density, generator)
            for step in range(1, warm_up + draws + 1):
                state, transition = sampler.step(state, density, generator)
                if step > warm_up:
                    positions.append(state.position)
                    transitions.append(transition)
    return np.reshape(positions, (chains, draws, -1)).transpose(2, 0, 1), transitions


def assert_matches(draws, means, deviations):
    assert (abs(draws.mean(axis=(1, 2)) - means) < 0.1 * np.array(deviations)).all()
    np.testing.assert_allclose(draws.std(axis=(1, 2)), deviations, rtol=0.1)
    assert array_stats.rhat(draws, method="rank").max() < 1.01


def reference(test_data, data, posterior):
    folder = test_data / "posteriordb"
    summary = json.loads((folder / f"{data}-{posterior}.summary.json").read_text())["parameters"]
    moments = ([each[key] for each in summary.values()] for key in ("mean", "sd"))
    return json.loads((folder / f"{data}.data.json").read_text()), *moments


@pytest.mark.parametrize("dense", [False, True])
def test_it_recovers_a_correlated_normal_of_any_units_at_the_target_acceptance(dense):
    scales = np.array([1e-2, 1, 10])
    precision = np.linalg.inv(np.outer(scales, scales) * (0.2 * np.eye(3) + 0.8))
    draws, transitions = sample(
        lambda x: (-x @ precision @ x / 2, -precision @ x), np.zeros(3), dense=dense
    )
    assert_matches(draws, 0, scales)
    assert np.corrcoef(draws.reshape(3, -1))[0, 2] == pytest.approx(0.8, abs=0.03)
    assert 0.75 < np.mean([each.acceptance_rate for each in transitions]) < 0.96
    assert np.mean([each.n_steps for each in transitions]) < (6 if dense else 14)
    assert not any(each.diverging for each in transitions)


def test_a_wall_of_no_density_is_reported_as_diverging_and_biases_nothing():
    draws, transitions = sample(
        lambda x: (-x @ x / 2 if x[0] > -0.5 else -np.inf, -x), np.zeros(1), 6000, chains=2
    )
    exact = stats.truncnorm(-0.5, np.inf)
    assert_matches(draws, exact.mean(), [exact.std()])
    assert 0.05 < np.mean([each.diverging for each in transitions]) < 0.9


@pytest.mark.parametrize("max_depth", [1, 3, 6])
def test_one_transition_leaves_a_skewed_density_unchanged_however_rough_its_steps(max_depth):
    """From exact draws of log Gamma(2), where any error in the weights would show at once."""

    def density(x):
        return 2 * x[0] - np.exp(x[0]), 2 - np.exp(x)

    nuts, generator, ends = NUTS(1.1, max_depth), np.random.default_rng(0), []
    for x in (starts := np.log(generator.gamma(2, size=(10_000, 1)))):
        state, transition = nuts.step(nuts.init(x, density, generator), density, generator)
        assert transition.n_steps < 2**max_depth
        ends.append(state.position[0])
    assert np.mean(starts[:, 0] != ends) > 0.5
    assert stats.kstest(np.exp(ends), stats.gamma(2).cdf).pvalue > 0.01


@pytest.mark.parametrize("step_size", [1.0, 2.5])
def test_one_transition_with_refined_steps_leaves_a_funnel_unchanged_and_never_diverges(step_size):
    """From exact draws of Neal's funnel, whose neck needs steps a hundred times smaller."""

    def density(point):
        (v, x), precision = point, np.exp(-point[0])
        slopes = np.array([(x * x * precision - 1) / 2 - v / 9, -x * precision])
        return -v * v / 18 - v / 2 - x * x * precision / 2, slopes

    nuts, generator, ends = NUTS(step_size, 4, refinements=12), np.random.default_rng(0), []
    heights, normals = generator.normal(size=(2, 4000))
    for start in (starts := np.column_stack([3 * heights, np.exp(1.5 * heights) * normals])):
        with np.errstate(all="ignore"):
            state, transition = nuts.step(nuts.init(start, density, generator), density, generator)
        assert not transition.diverging
        ends.append(state.position)
    (v, x), in_neck = np.transpose(ends), starts[:, 0] < -3
    assert np.mean(v[in_neck] != starts[in_neck, 0]) > 0.5
    for standardised in (v / 3, x * np.exp(-v / 2)):
        assert stats.kstest(standardised, "norm").pvalue > 0.01
    assert abs(np.mean(v - starts[:, 0])) < 3 * np.std(v - starts[:, 0]) / len(v) ** 0.5


def test_a_dense_block_learns_its_correlations_and_the_other_widths():
    covariance = np.diag([4, 1, 100, 0.01])
    covariance[0, 1] = covariance[1, 0] = 1.9
    precision, generator = np.linalg.inv(covariance), np.random.default_rng(0)

    def density(x):
        return -x @ precision @ x / 2, -precision @ x

    sampler = WindowAdaptation(NUTS(dense_block=2), 1000)
    state = sampler.init(np.ones(4), density, generator)
    for _ in range(1000):
        state, _ = sampler.step(state, density, generator)
    block = state.factor[:2, :2]
    np.testing.assert_allclose(block @ block.T, covariance[:2, :2], rtol=0.25)
    np.testing.assert_allclose(state.factor[2, 2:], [10, 0.1], rtol=0.15)


def test_it_matches_the_eight_schools_reference(test_data):
    data, means, deviations = reference(test_data, "eight_schools", "eight_schools_noncentered")
    effects, variances = np.array(data["y"]), np.square(data["sigma"])

    def density(x):
        eta, mu, tau = x[:8], x[8], np.exp(x[9])
        errors = effects - mu - tau * eta
        pull = errors / variances
        value = x[9] - (errors @ pull + eta @ eta + mu**2 / 25) / 2 - np.log1p(tau**2 / 25)
        to_tau = 1 + tau * pull @ eta - 2 * tau**2 / (25 + tau**2)
        return value, np.append(tau * pull - eta, [pull.sum() - mu / 25, to_tau])

    x, _ = sample(density, np.zeros(10), target_acceptance=0.9)
    tau = np.exp(x[9])
    assert_matches(np.array([*(x[8] + tau * x[:8]), x[8], tau]), means, deviations)


def test_it_matches_the_regression_reference(test_data):
    data, means, deviations = reference(test_data, "sblri", "blr")
    design, y = np.array(data["X"]), np.array(data["y"])

    def density(x):
        beta, variance = x[:5], np.exp(2 * x[5])
        errors = y - design @ beta
        fit = errors @ errors / variance
        value = -(fit + (beta @ beta + variance) / 100) / 2 - (len(y) - 1) * x[5]
        to_noise = fit - variance / 100 - (len(y) - 1)
        return value, np.append(errors @ design / variance - beta / 100, to_noise)

    x, _ = sample(density, np.zeros(6))
    assert_matches(np.array([*x[:5], np.exp(x[5])]), means, deviations)


@given(st.integers(20, 100_000))
def test_the_windows_adjoin_grow_and_leave_steps_for_the_step_size(warm_up):
    found = windows(warm_up)
    assert [each.stop for each in found[:-1]] == [each.start for each in found[1:]]
    assert list(map(len, found)) == sorted(map(len, found))
    assert 1 < found[0].start < found[-1].stop - 10 < warm_up - 10
