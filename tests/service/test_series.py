import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bnode.service.series import to_series


@given(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=60), st.data())
def test_thinning_keeps_the_extremes(values, data):
    points = data.draw(st.integers(1, len(values) - 1))
    series = to_series(range(1, len(values) + 1), {"x": np.array(values)}, points)
    assert len(set(series.step)) == points
    assert series.step[-1] == len(values)
    assert (min(series.low["x"]), max(series.high["x"])) == (min(values), max(values))


def test_what_is_not_finite_goes_out_as_null():
    column = np.array([np.nan, np.nan, np.nan, 2.0, np.inf, 1.0])
    assert to_series(range(1, 7), {"x": column}, None).values["x"] == [None] * 3 + [2, None, 1]
    assert to_series(range(1, 7), {"x": column}, 3).values["x"] == [None, 2, None]
