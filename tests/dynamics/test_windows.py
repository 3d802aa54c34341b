"""Long records, which are fitted a window at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from bnode.data.dynamics.windows import cut_windows, with_later_inputs
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.predict.dynamics import paths
from bnode.solvers.dynamics.forcing import Forcing
from bnode.spec.document import merge
from bnode.spec.dynamics.dataset import Clock, Knots, SeriesInfo
from bnode.spec.section import FieldError
from tests.dynamics.jobs import SeriesJob, assert_gradient_matches, csv, normal, prepare, refusal

RATE, NOISE = 0.4, 0.05
LAG = {
    "data": {"inputs": ["u"], "window": 25, "validation": {"after": 109.75}},
    "model": {"states": {"x": {"rate": "u - k * x"}}, "parameters": {"k": normal(lower=0)}},
}


def driven(count):
    """Times from 10 on, an input, and the exact response of a first-order lag."""
    times, u = 10 + np.arange(count) / 2, np.random.default_rng(0).normal(size=count)
    x = integrate.odeint(lambda x, t: np.interp(t, times, u) - RATE * x, 1, times, hmax=0.1)[:, 0]
    return times, u, x


TIMES, U, X = driven(260)
TABLE = csv(time=TIMES, u=U, x=X + np.random.default_rng(1).normal(0, NOISE, len(X)))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    short = {"sampler": {"chains": 2}, "run": {"steps": 500}}
    return SeriesJob(TABLE, LAG | short, tmp_path_factory.mktemp("windows")).run()


def test_windows_share_the_fitted_times_and_the_last_keeps_what_is_held_out(job):
    series, seen = job.measurements.series, job.measurements.observations
    assert [each.name for each in series[:2]] == ["from 10", "from 22.5"]
    assert np.bincount(seen.series).tolist() == [25] * 7 + [85]
    assert "10 to 97.5, each window's first time" in job.report.scope.description
    starts = np.array([each.start for each in series])
    np.testing.assert_array_equal(starts[seen.series] + seen.times, TIMES)
    model = DynamicsModel(job.spec, job.measurements)
    assert_gradient_matches(model, model.init(np.random.default_rng(0)), tolerance=1e-4)


def test_the_fit_finds_the_rate_and_each_windows_state(job):
    assert abs(job.draws("k").mean() - RATE) < 3 * job.draws("k").std() < 0.03
    assert job.draws("x.initial").mean(axis=0) == pytest.approx(X[:200:25], abs=3 * NOISE)
    scores = job.report.scores["validation"]
    assert (scores.examples, scores.rmse) == (60, pytest.approx(NOISE, rel=0.3))


@pytest.mark.parametrize("first", [0, 30, 199, 230])
def test_a_forecast_goes_on_through_the_later_windows_inputs(job, first):
    forecast = job.predict(TIMES[first:])
    assert abs(forecast.states["x"].mean - X[first:]).max() < 2 * NOISE
    assert not any("keeps its last value" in warning for warning in forecast.warnings)


@pytest.mark.parametrize("first", [100, 199.5, 259])
def test_a_schedule_takes_over_from_the_recorded_input_at_its_first_time(job, first):
    switch, times = 10 + first / 2, 10 + first / 2 + np.array([-3, 0, 1, 4])
    schedule = {"times": [switch, switch + 9], "values": [2, 2]}
    found = job.predict(times, inputs={"u": schedule}).states["x"].median
    before = job.predict(times[:2]).states["x"].median
    after = 2 / RATE + (before[1] - 2 / RATE) * np.exp(-RATE * (times[2:] - switch))
    assert found == pytest.approx([*before, *after], abs=2 * NOISE)


def test_threads_solve_the_draws_of_a_long_record_as_one_does(job, monkeypatch):
    monkeypatch.setattr(paths, "STEPS_A_THREAD", 5)
    draws, series = list(job.sampled.stored.read(range(7))), job.measurements.series
    draws[3] = draws[3] | {"k": np.array(-1e4)}
    one, shared = (
        paths.DrawnSystem(job.spec, series, draws, threads).paths(len(series) - 1, TIMES[::-9] / 4)
        for threads in (1, 3)
    )
    assert len(shared.failures) == 1
    np.testing.assert_equal(shared, one)


def test_a_mistyped_window_is_answered_with_the_windows(job):
    with pytest.raises(FieldError, match=r"from 22\.5"):
        job.predict([30], series="from 22")


def test_batches_of_windows_find_the_rate_in_the_time_that_they_have(tmp_path):
    batched = merge(LAG, {"data": {"batch_size": 2}, "sampler": {"chains": 2}})
    assert prepare(TABLE, batched)[0].spec.run.steps == 20_000
    steps = prepare(TABLE, batched | {"run": {"max_seconds": 2}})[0].spec.run.steps
    assert 1000 < steps < 5000
    rates = SeriesJob(TABLE, batched | {"run": {"steps": steps}}, tmp_path).run().draws("k")
    assert abs(rates.mean() - RATE) < 3 * rates.std() < 0.03


def test_a_forecast_starts_in_the_latest_window_unless_it_changes_the_series(job):
    at_start = job.predict([22.5]).states["x"].mean
    assert at_start == pytest.approx(job.draws("x.initial")[:, 1].mean())
    assert job.predict([22.5], series="from 10").states["x"].mean != pytest.approx(at_start)
    decayed = job.predict([22.5], initial={"x": 100}, inputs={"u": 0}).states["x"].mean
    assert decayed == pytest.approx(100 * np.exp(-12.5 * job.draws("k")).mean(), rel=1e-3)
    with pytest.raises(FieldError, match=r"starts at 22\.5"):
        job.predict([12], series="from 22.5")


def test_scores_are_of_the_same_observations_as_those_of_a_whole_fit(job, tmp_path):
    whole = merge(LAG, {"data": {"window": None}, "sampler": {"chains": 1}, "run": {"steps": 40}})
    theirs = SeriesJob(TABLE, whole, tmp_path).run().report.scores["validation"]
    assert theirs.fingerprint == job.report.scores["validation"].fingerprint


@pytest.mark.parametrize(
    ("count", "period", "data", "windows"),
    [
        (2048, 20, {}, 1),
        (2049, 20, {}, 9),
        (2049, 20, {"window": None}, 1),
        (4000, 280, {}, 3),
        (4000, 3000, {}, 1),
    ],
)
def test_the_default_neural_ode_cuts_only_a_record_of_many_swings(count, period, data, windows):
    times, noise = np.arange(count), np.random.default_rng(0).normal(0, 0.3, count)
    table = csv(time=times, x=np.sin(2 * np.pi * times / period) + noise)
    resolved, measurements = prepare(table, {"data": data})
    assert len(measurements.series) == len(resolved.dataset.series) == windows
    assert prepare(table, resolved.spec.model_dump(mode="json"))[0].spec == resolved.spec


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"states": {"x": {"initial": 1}}}}, "x.initial: Each window starts"),
        ({"model": {"states": {"x": {"rate": "u - k * x * t"}}}}, "t would start at 0"),
        ({"data": {"doses": [{"amount": 1}]}}, "with doses is solved whole"),
        (
            {"model": {"parameters": {"k": {"varies": {"type": "lognormal"}}}}},
            "k would vary between windows",
        ),
    ],
)
def test_a_model_that_could_tell_a_window_from_a_series_is_refused(changes, message):
    assert message in refusal(TABLE, merge(LAG, changes))


rising = st.lists(st.integers(0, 400), min_size=1, max_size=40, unique=True).map(sorted)
ways = st.sampled_from(["linear", "previous", "cubic"])


@given(rising, rising, st.integers(2, 9), st.sampled_from([0.0, 0.1, 1.7e4]), ways)
def test_every_window_and_every_joined_record_has_the_records_inputs(seen, knots, size, start, way):
    times, whole = (
        np.divide(seen, 8),
        Knots(times=[it / 8 for it in knots], values=np.cos(knots).tolist()),
    )
    record = SeriesInfo(name="a", start=start, end=start + times[-1], inputs={"u": whole})
    zeros = np.zeros(len(times), int)
    splines, error = (["u"], 1e-4) if way == "cubic" else ([], 1e-9)
    cut = cut_windows([record], zeros, times, zeros > 0, size, Clock(None), splines)
    windows, places, elapsed = cut

    def input_of(series, at):
        own = series.inputs["u"]
        return Forcing.through([(np.array(own.times), np.array(own.values), way)]).at(at)

    assert np.bincount(places).max() <= size
    for index, window in enumerate(windows):
        own, later = places == index, times[places >= index] + 1 / 16
        np.testing.assert_allclose(
            input_of(window, elapsed[own]), input_of(record, times[own]), atol=error
        )
        joined = input_of(with_later_inputs(windows, index), later - (window.start - start))
        np.testing.assert_allclose(joined, input_of(record, later), atol=error)
