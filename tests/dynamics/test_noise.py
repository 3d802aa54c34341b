"""Each family of observation noise, beside SciPy's distribution."""

import numpy as np
import pytest
from scipy import stats

from bnode.models.dynamics.noise import FAMILIES, noise_family
from bnode.spec.dynamics.noise import Noise

DISTRIBUTIONS = {
    "normal": stats.norm,
    "proportional": lambda state, scale: stats.norm(state, scale * state),
    "combined": lambda state, scale: stats.norm(state, np.hypot(scale, scale / 9 * state)),
    "student_t": lambda state, scale: stats.t(9, state, scale),
    "lognormal": lambda state, scale: stats.lognorm(scale, scale=state),
    "poisson": lambda state, _: stats.poisson(state),
    "negative_binomial": lambda state, scale: stats.nbinom(scale**-2, 1 / (1 + state * scale**2)),
}


def family_of(kind):
    return noise_family(Noise(type=kind, degrees_of_freedom=9 if kind == "student_t" else None))


def scales_of(kind, scales):
    return np.hstack([scales, scales / 9]) if kind == "combined" else scales


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_density_is_normalised(kind):
    states, scales = np.array([[0.5, 6, 30], [2, 9, 41]]), np.array([[0.3], [1.5]])
    exact, seen = DISTRIBUTIONS[kind](states, scales), np.array([1.0, 4, 50])
    expected = exact.logpmf(seen) if hasattr(exact, "logpmf") else exact.logpdf(seen)
    family, given = family_of(kind), (states, scales_of(kind, scales), seen)
    np.testing.assert_allclose(family.log_density(*given), expected, 1e-10)
    np.testing.assert_allclose(family.cumulative(*given), exact.cdf(seen), 1e-9)


@pytest.mark.parametrize("kind", FAMILIES)
def test_simulated_observations_the_mean_and_the_deviation_follow_that_density(kind):
    family, exact = family_of(kind), DISTRIBUTIONS[kind](40, 0.2)
    given = np.full((1, 1), 40.0), scales_of(kind, np.full((1, 1), 0.2))
    (samples,), edges = family.simulate(*given), exact.ppf([0.05, 0.3, 0.7, 0.95])
    assert (samples[:, None] <= edges).mean(axis=0) == pytest.approx(exact.cdf(edges), abs=0.02)
    assert family.mean(*given) == pytest.approx(exact.mean())
    if kind != "poisson":  # Its scale is always 0.
        assert family.deviation(*given) == pytest.approx(exact.std(), rel=0.15)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_state_below_zero_has_a_finite_score_and_a_failed_solve_has_none(kind):
    below, failed = family_of(kind).log_density(
        np.array([-1, np.nan]), scales_of(kind, np.ones(1)), np.full(2, 3.0)
    )
    assert failed == -np.inf < below
