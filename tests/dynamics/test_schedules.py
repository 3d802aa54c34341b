"""Doses and resets in the solver: against closed forms, NONMEM, and finite differences."""

import numpy as np
import pandas
import pytest

from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from tests.dynamics.jobs import assert_gradient_matches, csv, lognormal, prepare, refusal

TIMES = np.array([0.5, 3, 7.5, 11, 14, 26, 31, 40])
TABLE = csv(time=TIMES, x=np.linspace(5, 1, len(TIMES)))
K = 0.2


def path(doses, times=TIMES, method="auto", **dosing):
    state = {"rate": "-k * x", "dosing": dosing}
    model = {"states": {"x": state}, "parameters": {"k": K}, "solver": {"method": method}}
    resolved, found = prepare(TABLE, {"data": {"doses": doses, "start": 0}, "model": model})
    paths = DrawnSystem(resolved.spec, found.series, [{"x.noise": np.ones(())}]).paths(0, times)
    return paths.failures or paths.variables["x"][0]


def bolus(time, amount=10):
    return np.where(time <= TIMES, amount * np.exp(-K * (TIMES - time)), 0)


def infusion(time, rate, duration):
    ran = (TIMES - time).clip(0, duration)
    return rate / K * (1 - np.exp(-K * ran)) * np.exp(-K * (TIMES - time - ran).clip(min=0))


EVER = range(-200, 1)
STEADY = {"amount": 10, "interval": 6, "steady_state": True}
SCHEDULES = {
    "a bolus": ([{"time": 2, "amount": 10}], {}, bolus(2)),
    "a removal": ([{"amount": 10}, {"time": 2, "amount": -1}], {}, bolus(0) - bolus(2, 1)),
    "repeats": (
        [{"amount": 10, "interval": 12, "repeats": 2}],
        {"lag": 1, "fraction": 0.5},
        bolus(1, 5) + bolus(13, 5) + bolus(25, 5),
    ),
    "a fraction shortens an infusion at a rate": (
        [{"amount": 20, "rate": 2}],
        {"fraction": 0.5},
        infusion(0, 2, 5),
    ),
    "a fraction slows an infusion of a duration": (
        [{"amount": 20, "duration": "model"}],
        {"fraction": 0.5, "duration": 10},
        infusion(0, 1, 10),
    ),
    "overlapping infusions": (
        [{"amount": 20, "rate": "model", "interval": 4, "repeats": 1}],
        {"rate": 2},
        infusion(0, 2, 10) + infusion(4, 2, 10),
    ),
    "a reset cancels infusions and repeats": (
        [{"amount": 20, "rate": 1, "interval": 24, "repeats": 1}, {"time": 12, "reset": True}],
        {},
        infusion(0, 1, 20) * (TIMES < 12),
    ),
    "a steady state": ([STEADY], {"lag": 2}, sum(bolus(6 * k + 2) for k in EVER)),
    "a steady state of long infusions": (
        [STEADY | {"duration": 20}],
        {"lag": 5},
        sum(infusion(6 * k + 5, 0.5, 20) for k in EVER),
    ),
    "a steady state on top of an infusion": (
        [{"amount": 30, "rate": 1}, STEADY | {"time": 4, "reset": False}],
        {},
        infusion(0, 1, 30) + sum(bolus(6 * k + 4) for k in EVER) * (TIMES > 4),
    ),
    "a constant infusion": ([{"rate": 2, "steady_state": True}], {}, bolus(0, 2 / K)),
}


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
@pytest.mark.parametrize("kind", SCHEDULES)
def test_a_schedule_gives_its_closed_form(kind, method):
    doses, dosing, expected = SCHEDULES[kind]
    np.testing.assert_allclose(path(doses, method=method, **dosing), expected, 3e-5, 1e-7)


def test_a_time_sees_a_dose_that_is_given_at_it():
    doses = [{"amount": 10, "interval": 5, "repeats": 1}, {"time": 10, "amount": 1}]
    expected = 10, 10 * np.exp(-1) + 10, 10 * np.exp(-2) + 10 * np.exp(-1) + 1
    np.testing.assert_allclose(path(doses, np.array([0, 5, 10])), expected, 1e-5)


@pytest.mark.parametrize(
    ("dose", "dosing", "words"),
    [
        ({"amount": 1}, {"lag": -1}, "lag, rate or duration was below 0"),
        ({"amount": 1, "rate": "model"}, {"rate": 0}, "lag, rate or duration was below 0"),
        (STEADY | {"duration": 500}, {}, "lasted over 32 intervals"),
    ],
)
def test_a_dose_that_cannot_be_given_fails_the_solve_and_says_why(dose, dosing, words):
    assert words in path([dose], **dosing)[0]


def test_a_state_that_only_grows_has_no_steady_state():
    states = {"x": {"rate": "-x"}, "area": {"rate": "x"}}
    resolved, found = prepare(TABLE, {"data": {"doses": [STEADY]}, "model": {"states": states}})
    model = DynamicsModel(resolved.spec, found)
    assert model(np.zeros(1))[0] == -np.inf
    assert "led to no steady state" in model.failure()


INFERRED = {
    "boluses": [{"amount": 10, "interval": 9, "repeats": 3}],
    "at a rate": [{"amount": 10, "rate": "model", "interval": 9, "repeats": 1}],
    "for a duration": [{"amount": 10, "duration": "model"}, {"amount": 4, "rate": 1, "time": 20}],
    "steady boluses": [STEADY | {"repeats": 2}],
    "steady infusions": [STEADY | {"rate": "model", "interval": 3}],
    "constant": [{"rate": "model", "steady_state": True}],
    "added and reset": [
        {"amount": 10, "rate": "model"},
        STEADY | {"time": 2, "reset": False, "duration": "model"},
        {"time": 12, "reset": True, "amount": 5},
        STEADY | {"time": 28},
    ],
}


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
@pytest.mark.parametrize("kind", INFERRED)
def test_the_gradient_reaches_lags_fractions_rates_and_durations(kind, method):
    dosing = {"lag": "lag", "fraction": "F", "rate": "R", "duration": "2 * R"}
    states = {
        "depot": {"rate": "-ka * depot", "dosing": dosing},
        "x": {"rate": "ka * depot - x * (0.2 + 1 / (3 + x)) + 0.1", "initial": "F"},
    }
    parameters = {name: lognormal(0.2) for name in ("lag", "F", "R", "ka")}
    solver = {"rtol": 1e-11, "atol": 1e-11, "method": method, "max_steps": 20_000}
    model = {"states": states, "parameters": parameters, "solver": solver}
    resolved, found = prepare(
        TABLE, {"data": {"doses": INFERRED[kind], "start": 0}, "model": model}
    )
    assert_gradient_matches(DynamicsModel(resolved.spec, found), np.array([0.3, -0.2, 0.1, 0, 0.5]))


NMTEST = {
    "data": {
        "observe": {"conc": "cp"},
        "inputs": {
            name: {"column": name, "interpolation": "previous"}
            for name in ("lagt", "bioav", "rat2", "dur2")
        },
    },
    "model": {
        "states": {
            "depot": {"rate": "-1.5 * depot"},
            "central": {
                "rate": "1.5 * depot - 1.1 / 20 * central",
                "dosing": {"lag": "lagt", "fraction": "bioav", "rate": "rat2", "duration": "dur2"},
            },
        },
        "quantities": {"conc": "1000 * central / 20"},
    },
}
LAG_OF_AN_INTERVAL_OR_MORE = [409, 410, 411, 415, 509, 510, 610, 709, 809, 825, 909, 1009]


def test_each_supported_schedule_agrees_with_nonmem_to_four_digits(test_data):
    record = pandas.read_csv(test_data / "pk" / "nmtest.csv")
    where = " and ".join(f"id != {each}" for each in LAG_OF_AN_INTERVAL_OR_MORE)
    job = NMTEST | {"data": NMTEST["data"] | {"where": where}}
    resolved, found = prepare((test_data / "pk" / "nmtest.csv").read_bytes(), job)
    assert len(found.series) == record.id.nunique() - len(LAG_OF_AN_INTERVAL_OR_MORE) == 42
    system, errors = DrawnSystem(resolved.spec, found.series, [{"conc.noise": np.ones(())}]), {}
    for index, series in enumerate(found.series):
        seen = found.observations.take(found.observations.series == index)
        ours = system.paths(index, seen.times, seen.ranks).variables["conc"][0]
        errors[series.name] = np.max(abs(ours - seen.values) / seen.values.clip(min=1e-3))
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


@pytest.mark.parametrize("subject", LAG_OF_AN_INTERVAL_OR_MORE)
def test_a_steady_state_whose_lag_passes_its_interval_is_refused(test_data, subject):
    record = pandas.read_csv(test_data / "pk" / "nmtest.csv")
    table = record[record.id == subject].to_csv(index=False).encode()
    assert f"Series '{subject}' has a lag of" in refusal(table, NMTEST)
