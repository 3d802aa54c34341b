import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from bnode.posterior.predict.network import intervals


def interval(means, noise, level):
    mixed = intervals.NormalMixture(io.BytesIO(), *means.shape[1:])
    for draw in zip(means, noise, strict=True):
        mixed.add(*draw)
    return mixed.interval(level)


@settings(max_examples=40)
@given(
    draws=st.integers(1, 30),
    level=st.floats(0.01, 1 - 1e-9),
    spread=st.sampled_from([0, 1e-3, 1, 1e3]),
    offset=st.sampled_from([0, 1e6]),
)
def test_each_tail_holds_half_of_what_the_level_leaves(draws, level, spread, offset):
    random = np.random.default_rng(draws)
    means = offset + spread * random.standard_cauchy((draws, 3, 2))
    noise = random.lognormal(size=(draws, 2))
    lower, upper = interval(means, noise, level)
    each = norm(means, noise[:, None])
    for tail in (each.cdf(lower), each.sf(upper)):
        np.testing.assert_allclose(tail.mean(axis=0), (1 - level) / 2, rtol=1e-6)


def test_two_modes_read_in_many_chunks_give_no_normal_interval(monkeypatch):
    monkeypatch.setattr(intervals, "CHUNK_BYTES", 50)
    means = np.repeat([-10.0, 10.0], 5).reshape(10, 1, 1)
    lower, upper = interval(means, np.ones((10, 1)), 0.95)
    assert upper.item() == pytest.approx(10 + norm.ppf(0.95)) == -lower.item()
