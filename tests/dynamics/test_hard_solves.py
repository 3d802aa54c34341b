"""Whole jobs whose solves are easy to get wrong: pulses, long records, and states that run out."""

import numpy as np
import pytest

from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.priors import unconstrain
from bnode.spec.document import merge
from bnode.spec.dynamics.dataset import describe_start
from bnode.training.failures import JobError
from tests.dynamics.jobs import (
    DECAY,
    DECAY_TABLE,
    FAULTS,
    SHORT,
    SeriesJob,
    csv,
    fault,
    normal,
    prepare,
    refusal,
)


def divergences(job):
    return sum(job.report.diagnostics.transitions.diverging)


def test_a_forecast_meets_a_pulse_that_comes_after_the_data(tmp_path):
    forecast = SeriesJob(*fault("late_pulse"), tmp_path).run().predict([13, 14, 20])
    assert forecast.states["C"].median == pytest.approx([11.77, 10.65, 5.85], rel=0.005)


@pytest.mark.parametrize("baseline", [0, 3])
def test_a_fit_meets_a_pulse_between_two_observations(tmp_path, baseline):
    _, document = fault("pulse_in_data", {"model": {"states": {"x": {"initial": baseline}}}})
    times, seen = np.loadtxt(FAULTS / "pulse_in_data.csv", delimiter=",", skiprows=1).T
    table = csv(t=times, x=seen + baseline * np.exp(-0.2 * times))
    job = SeriesJob(table, document, tmp_path).run()
    assert job.draws("dose").mean() == pytest.approx(5, rel=0.02)
    assert job.draws("k").mean() == pytest.approx(0.2, rel=0.02)
    assert job.predict([31]).states["x"].median == pytest.approx([4.525], rel=0.02)
    assert divergences(job) == 0


def test_the_time_of_a_pulse_is_inferred(tmp_path):
    rate = "50 * max(0, 1 - abs(t - onset) / 0.1) - 0.2 * x"
    model = {"states": {"x": {"rate": rate, "initial": 0}}, "parameters": {"onset": normal(30, 1)}}
    job = SeriesJob(fault("pulse_in_data")[0], SHORT | {"model": model}, tmp_path).run()
    assert job.draws("onset").mean() == pytest.approx(30.5, abs=0.1)
    assert divergences(job) == 0


def test_the_step_budget_grows_with_the_record():
    times, pace = np.arange(4200) / 30, np.sqrt(2.6**2 - 0.006**2)
    exact = np.exp(-0.006 * times) * (np.cos(pace * times) + 0.006 / pace * np.sin(pace * times))
    states = {
        "x": {"rate": "v", "initial": 1, "noise": {"scale": 1}},
        "v": {"rate": "-w^2 * x - 0.012 * v", "initial": 0},
    }
    model = {"states": states, "parameters": {"w": normal(2.6, 1)}}

    def target_with(solver):
        document = {"model": model | {"solver": solver}}
        resolved, measurements = prepare(csv(t=times, x=exact), document)
        return DynamicsModel(resolved.spec, measurements)

    assert target_with({})(np.zeros(1))[0] == pytest.approx(0, abs=1e-4)
    limited = target_with({"max_steps": 1000})
    assert limited(np.zeros(1))[0] == -np.inf
    assert "max_steps" in limited.failure()


@pytest.mark.parametrize(
    ("start", "words", "initial"),
    [(None, "t = 0.25, the table's first time", 7), (0, "t = 0, as data.start says", 10)],
)
def test_the_report_says_when_the_initial_state_is(tmp_path, start, words, initial):
    times = np.array([0.25, 0.5, 1, 1.5, 2, 3])
    model = {"states": {"x": {"initial": normal(8, 5), "noise": {"scale": 0.01}}}}
    document = merge(merge(DECAY, SHORT), {"data": {"start": start}, "model": model})
    job = SeriesJob(csv(t=times, x=10 * 0.7 ** (4 * times)), document, tmp_path).run()
    assert f"The initial state is at {words}" in job.report.scope.description
    assert job.draws("x.initial").mean() == pytest.approx(initial, rel=0.01)


def test_series_that_start_at_different_times_are_described_by_their_range():
    table = csv(run="aabb", t=[0.25, 1, 0.5, 1], x=[3, 1, 4, 1])
    job, _ = prepare(table, DECAY | {"data": {"series": "run"}})
    spec, info = job.spec, job.dataset
    described = describe_start(spec.data, info.series)
    assert described.startswith("t = 0.25 to 0.5, each series' first time")


def test_a_tank_drains_to_empty(tmp_path):
    job = SeriesJob(*fault("draining_tank"), tmp_path).run()
    assert job.draws("c").mean() == pytest.approx(0.2, rel=0.01)
    assert job.predict([100]).states["h"].upper == pytest.approx([0], abs=1e-6)
    assert divergences(job) == 0


@pytest.mark.parametrize(
    ("rate", "level"),
    [("-k * sqrt(2 * 9.8 * x)", 0), ("-k * x^0.5", 0), ("-k * sqrt((x - 1) / 2)", 1)],
)
def test_a_root_comes_to_rest_however_it_is_written(rate, level):
    state = {"rate": rate, "initial": 4, "noise": {"scale": 1}}
    document = {"model": {"states": {"x": state}, "parameters": {"k": normal(1, 1)}}}
    resolved, measurements = prepare(csv(t=[0, 50], x=[4, level]), document)
    assert DynamicsModel(resolved.spec, measurements)(np.zeros(1))[0] == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize(
    ("rate", "words"),
    [
        ("-k * sqrt(x) - 9", "x was below 0 in sqrt(x). If it may be, write sqrt(max(x, 0))"),
        ("k * (x - 9)^1.5", "write max(x - 9, 0)^1.5"),
        ("k * log(x - 5)", "x - 5 was 0 in log(x - 5)"),
        ("k * x / t", "t was 0 in k * x / t"),
    ],
)
def test_a_term_that_is_undefined_is_named(rate, words):
    model = {"states": {"x": {"rate": rate, "initial": 5}}}
    resolved, measurements = prepare(DECAY_TABLE, merge(DECAY, {"model": model}))
    target = DynamicsModel(resolved.spec, measurements)
    assert target(unconstrain(target.problem.priors, np.ones(2)))[0] == -np.inf
    assert words in target.failure()


@pytest.mark.parametrize("initial", [0, "0", "A - 10", normal(upper=0)])
def test_a_state_of_zero_under_lognormal_noise_is_refused_at_submission(initial):
    message = refusal(*fault("zero_state", {"model": {"states": {"C": {"initial": initial}}}}))
    assert "model.states.C.initial: C starts at 0, and is observed as 0.02 at t = 0" in message


@pytest.mark.parametrize(
    "changes",
    [{"data": {"start": -0.01}}, {"model": {"states": {"C": {"initial": "max(0, ke)"}}}}],
)
def test_a_state_that_can_be_above_zero_when_it_is_observed_is_accepted(changes):
    resolved, measurements = prepare(*fault("zero_state", changes))
    target = DynamicsModel(resolved.spec, measurements)
    assert np.isfinite(target(np.zeros(target.layout.size))[0])


def test_a_state_that_is_still_zero_at_a_later_observation_is_named(tmp_path):
    state = {"rate": "k * max(0, t - 2)", "initial": 0, "noise": {"type": "poisson"}}
    document = merge(DECAY, {"model": {"states": {"x": state}}})
    with pytest.raises(JobError, match="x was 0 at 1, and with poisson noise"):
        SeriesJob(csv(t=[0, 1, 3], x=[0, 2, 5]), document, tmp_path).run()
