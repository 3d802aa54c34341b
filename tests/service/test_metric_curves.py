from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bnode.service.metric_curves import build_curves


def series_of(values, points):
    column, steps = np.array(values), range(1, len(values) + 1)
    return build_curves(
        steps, ["x"], lambda _, part: column[part.start - 1 : part.stop - 1], points
    )


@given(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=60), st.data())
def test_thinning_keeps_the_extremes(values, data):
    points = data.draw(st.integers(1, len(values) - 1))
    series = series_of(values, points)
    assert len(set(series.step)) == points
    assert series.step[-1] == len(values)
    assert (min(series.low["x"]), max(series.high["x"])) == (min(values), max(values))


@given(st.lists(st.integers(-99, 99) | st.just(np.nan), min_size=2, max_size=40), st.data())
def test_buckets_are_the_same_wherever_blocks_end(values, data):
    with mock.patch("bnode.service.metric_curves.BLOCK_STEPS", data.draw(st.integers(1, 12))):
        series = series_of(np.array(values, float), data.draw(st.integers(1, len(values) - 1)))
    found = zip(series.values["x"], series.low["x"], series.high["x"], strict=True)
    for bucket, summary in zip(np.split(values, series.step[:-1]), found, strict=True):
        known = bucket[~np.isnan(bucket)]
        assert summary == ((known.mean(), min(known), max(known)) if len(known) else (None,) * 3)


def test_what_is_not_finite_goes_out_as_null():
    column = np.array([np.nan, np.nan, np.nan, 2.0, np.inf, 1.0])
    assert series_of(column, None).values["x"] == [None] * 3 + [2, None, 1]
    assert series_of(column, 3).values["x"] == [None, 2, None]
