import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bnode.posterior.report import estimators


@given(
    chains=st.integers(1, 5),
    draws=st.integers(8, 150),
    memory=st.sampled_from([-0.9, 0, 0.5, 0.99]),
    decimals=st.sampled_from([0, 12]),
    seed=st.integers(0, 2**32),
)
def test_they_are_arvizs_for_chains_that_alternate_stick_drift_or_tie(
    chains, draws, memory, decimals, seed
):
    noise = np.random.default_rng(seed).normal(size=(3, chains, draws))
    values = lfilter([2], [1, -memory], noise).round(decimals)
    values[2] += np.arange(chains)[:, None]
    half = draws // 2
    compared = values if chains > 1 else np.hstack([values[..., :half], values[..., -half:]])
    with np.errstate(all="ignore"):
        expected = {
            estimators.rhat: array_stats.rhat(compared, method="rank"),
            estimators.bulk_ess: array_stats.ess(values, method="bulk"),
            estimators.tail_ess: array_stats.ess(values, method="tail", prob=estimators.TAILS),
            estimators.standard_error: array_stats.mcse(values, method="mean"),
        }
    for estimator, arvizs in expected.items():
        assert estimator(values) == pytest.approx(arvizs, rel=1e-8), estimator.__name__
