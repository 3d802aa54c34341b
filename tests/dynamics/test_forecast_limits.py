"""Forecasts that cannot be answered as they are asked, and draws that blow up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.client.commands.forecasts import parse_times
from bnode.client.errors import ClientError
from bnode.posterior.predict.dynamics.bands import quantiles_of
from bnode.posterior.predict.dynamics.forecast import predict
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.posterior.predict.selected import Choice, SeriesDraws
from bnode.spec.section import FieldError
from tests.dynamics.jobs import SeriesJob, csv, normal

TIMES = np.arange(8.0)


@pytest.fixture(scope="module")
def dosed(tmp_path_factory):
    state = {"rate": "-k * x", "initial": "dose", "noise": {"scale": 0.05}}
    document = {
        "data": {"inputs": ["dose"]},
        "model": {
            "states": {"x": state, "y": {"rate": "cos(t)", "initial": 0}},
            "parameters": {"k": normal(lower=0)},
        },
        "sampler": {"chains": 1},
        "run": {"steps": 200},
    }
    table = csv(t=TIMES, x=4 * np.exp(-0.5 * TIMES), dose=[4] * 8)
    return SeriesJob(table, document, tmp_path_factory.mktemp("dosed")).run()


@pytest.mark.parametrize(("times", "values"), [([0, 5], [4, 8]), ([5], [8]), ([-1, 1], [4, 8])])
def test_a_later_change_to_an_input_that_no_rate_reads_is_refused(dosed, times, values):
    with pytest.raises(FieldError, match="No rate reads dose") as caught:
        dosed.predict([6], inputs={"dose": {"times": times, "values": values}})
    assert caught.value.key == "inputs.dose"


@pytest.mark.parametrize("dose", [8, {"times": [-1, 0, 5], "values": [1, 8, 8]}])
def test_such_an_input_may_be_changed_from_the_start(dosed, dose):
    assert dosed.predict([0], inputs={"dose": dose}).states["x"].median == [8]


@pytest.mark.parametrize(("time", "steps"), [(1e9, np.inf), (1e300, np.inf), (1e6, 1e5)])
def test_a_forecast_that_is_too_far_is_refused_within_its_first_draws(dosed, time, steps):
    draws = SeriesDraws.of_job(dosed.stored, dosed.spec.model_dump(), [], Choice())
    shares = []
    with pytest.raises(FieldError, match="ask for earlier times"):
        predict(
            draws, ForecastRequest(times=[time]), 0.9, False, progress=shares.append, steps=steps
        )
    assert max(shares, default=0) < 0.1
    near = predict(draws, ForecastRequest(times=[1000]), 0.9, False, steps=steps)
    assert near.states["x"].upper == pytest.approx([0], abs=1e-6)


def test_a_range_of_too_many_times_names_the_limit():
    assert len(parse_times("1:10000:1")) == 10_000
    for text in ("0:10000:1", "0:100:0.0001", "0:1e300:1e-300"):
        with pytest.raises(ClientError, match="limit of 10,000 times"):
            parse_times(text)


@given(st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=30), st.data())
def test_a_band_with_unknown_draws_holds_the_band_of_whatever_they_were(values, data):
    values, shares = np.array(values), np.array([0.05, 0.3, 0.7, 0.95])
    lost = data.draw(st.lists(st.booleans(), min_size=len(values), max_size=len(values)))
    widened = quantiles_of(np.where(lost, np.nan, values), shares, "linear")
    excess = (widened - np.quantile(values, shares)) * np.sign(shares - 0.5)
    assert (excess >= -1e-6).all()
