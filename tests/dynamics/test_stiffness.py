"""Stiff systems in a dynamics job: reference values, the choice of method, gradients and a fit."""

import numpy as np
import pandas
import pytest
from scipy.integrate import solve_ivp

from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.spec.document import merge
from tests.dynamics.jobs import (
    DECAY,
    DECAY_TABLE,
    SeriesJob,
    assert_gradient_matches,
    csv,
    example,
    lognormal,
    prepare,
)

RATES = {"k1": 0.04, "k2": 3e7, "k3": 1e4}
# From the Test Set for IVP Solvers, of Mazzia and Magherini.
ROBERTSON_AT_1E11 = 2.083340149701255e-08, 8.333360770334713e-14, 0.999999979166505
VAN_DER_POL_AT_2000 = 1.706167732170469, -0.0008928097010248125


def robertson_table(noise=0.02):
    def rates(_, y):
        first, second, third = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return third - first, first - second - third, second

    times = np.logspace(-3, 4, 15)
    ys = solve_ivp(rates, (0, 1e4), (1, 0, 0), "Radau", times, rtol=1e-9, atol=1e-14).y
    a, b, c = ys * np.exp(np.random.default_rng(0).normal(0, noise, ys.shape))
    return csv(time=times, a=a, b=b, c=c)


def solved(model, times):
    """The model's states, and the steps that they took. Its first state is observed as x."""
    first = next(iter(model["states"]))
    document = {"data": {"start": 0, "observe": {first: "x"}}, "model": model}
    resolved, found = prepare(csv(time=times, x=1 + np.arange(len(times))), document)
    draws = [{f"{first}.noise": np.ones(())}]
    paths = DrawnSystem(resolved.spec, found.series, draws).paths(0, np.array(times, float))
    fitted = DynamicsModel(resolved.spec, found)
    fitted(np.zeros(1))
    tape = fitted.problem.tape
    return np.vstack(list(paths.variables.values())), tape.steps[: tape.progress[0]["accepted"]]


@pytest.mark.parametrize("method", ["auto", "rodas5p"])
def test_robertson_and_van_der_pol_reach_their_reference_values(method):
    states = example("robertson.yaml")["model"]["states"]
    states = {name: {"rate": it["rate"], "initial": it["initial"]} for name, it in states.items()}
    solver = {"method": method, "rtol": 1e-8, "atol": 1e-18, "max_steps": 5000}
    ys, _ = solved({"states": states, "parameters": RATES, "solver": solver}, [1, 1e11])
    np.testing.assert_allclose(ys[:, -1], ROBERTSON_AT_1E11, rtol=1e-6)
    states = {
        "x": {"rate": "v", "initial": 2},
        "v": {"rate": "1000 * (1 - x^2) * v - x", "initial": 0},
    }
    ys, _ = solved({"states": states, "solver": solver | {"atol": 1e-10}}, [1, 2000])
    np.testing.assert_allclose(ys[:, -1], VAN_DER_POL_AT_2000, rtol=1e-6)


def test_only_a_solve_that_would_crawl_takes_stiff_steps():
    times = np.linspace(1, 20, 7)
    for pull, is_stiff in ((1, False), (1e6, True)):
        state = {"rate": f"-{pull} * (x - sin(t)) + cos(t)", "initial": 0}
        ys, steps = solved({"states": {"x": state}}, times)
        np.testing.assert_allclose(ys[0], np.sin(times), atol=2e-5)
        assert (steps["stiff"].any(), len(steps) < 150) == (is_stiff, True)


def test_tsit5_alone_says_that_the_system_may_be_stiff():
    changes = {"model": {"states": {"x": {"rate": "k * (t - x)"}}, "solver": {"method": "tsit5"}}}
    model = DynamicsModel(*fitting(DECAY_TABLE, merge(DECAY, changes)))
    assert model(np.array([15.0, 0, 0]))[0] == -np.inf
    assert "a stiff one if model.solver.method is tsit5" in model.failure()


def fitting(table, document):
    resolved, found = prepare(table, document)
    return resolved.spec, found


def test_stiff_steps_stop_at_a_narrow_pulse():
    states = {
        "x": {"rate": "max(0, 1 - abs(t - 7) / 0.01) + 0 * y", "initial": 0},
        "y": {"rate": "-1e7 * (y - x - 1)", "initial": 0},
    }
    ys, steps = solved({"states": states}, [1, 50])
    assert steps["stiff"].any()
    np.testing.assert_allclose(ys[:, -1], [0.01, 1.01], rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "rodas5p"])
def test_robertsons_gradient_matches_finite_differences(method):
    solver = {"method": method, "rtol": 1e-10, "atol": 1e-10, "max_steps": 20_000}
    model = DynamicsModel(
        *fitting(robertson_table(), example("robertson.yaml", model={"solver": solver}))
    )
    assert_gradient_matches(model, np.log([0.05, 2e7, 2e4, 0.1, 0.1, 0.1]))


@pytest.mark.parametrize(("interpolation", "most"), [("linear", 2000), ("cubic", 3000)])
def test_a_stiff_field_with_a_network_and_an_input_has_its_gradient(interpolation, most):
    table = csv(time=[0, 1, 2, 3], x=[1, 1.5, 0.7, 1], u=[0, 1, -1, 2])
    states = {
        "x": {"rate": "f(y, u) - x", "initial": 1},
        "y": {"rate": "k * 1e5 * (x + u - y^3 - y)", "initial": 0},
    }
    model = {"states": states, "parameters": {"k": lognormal()}, "networks": {"f": {"hidden": [3]}}}
    model["solver"] = {"rtol": 1e-10, "atol": 1e-10, "max_steps": 50_000}
    data = {"inputs": {"u": {"column": "u", "interpolation": interpolation}}}
    fitted = DynamicsModel(*fitting(table, {"data": data, "model": model}))
    assert_gradient_matches(fitted, np.random.default_rng(0).normal(0, 0.5, fitted.layout.size))
    assert fitted.problem.tape.progress[0]["accepted"] < most


def test_a_state_at_rest_has_a_right_gradient():
    """Its steps have no error, and would grow until the adjoint blew up."""
    state = {"rate": "k * (level - x)", "initial": "level", "noise": {"scale": 1}}
    model = {"states": {"x": state}, "parameters": {"k": lognormal(), "level": lognormal()}}
    fitted = DynamicsModel(*fitting(csv(time=[0, 1e3, 1e6], x=[1, 2, 3]), {"model": model}))
    assert_gradient_matches(fitted, np.array([0.3, 0.2]))


def test_a_fit_recovers_robertsons_three_rates(tmp_path):
    document = example("robertson.yaml", sampler={"chains": 2}, run={"steps": 500})
    parameters = SeriesJob(robertson_table(), document, tmp_path).run().report.parameters
    for name, true in RATES.items():
        assert abs(parameters[name].mean - true) < 3 * parameters[name].sd < 0.15 * true


def test_boehms_likelihood_is_amicis(test_data):
    folder = test_data / "stiff" / "boehm"
    table = (folder / "measurementData_Boehm_JProteomeRes2014.tsv").read_bytes()
    known = pandas.read_csv(folder / "parameters_Boehm_JProteomeRes2014.tsv", sep="\t")
    nominal = dict(zip(known.parameterId, known.nominalValue, strict=True))
    nominal |= {f"{name[3:]}.noise": value for name, value in nominal.items() if name[:3] == "sd_"}
    model = DynamicsModel(*fitting(table, example("boehm.yaml")))
    terms = model.pointwise_log_likelihood(np.array([nominal[name] for name in model.shapes]))
    assert (len(terms), -terms.sum()) == (48, pytest.approx(138.2220, abs=2e-4))


def test_a_state_that_has_drained_no_longer_holds_the_steps_back():
    states = {
        "depot": {"rate": "-3 * k * depot", "initial": 10},
        "gut": {"rate": "3 * k * depot - 2 * k * gut", "initial": 0},
        "x": {"rate": "2 * k * gut - x / 100", "initial": 0, "noise": {"scale": 1}},
    }
    model = {"states": states, "parameters": {"k": lognormal()}, "solver": {"method": "tsit5"}}
    fitted = DynamicsModel(*fitting(csv(time=[0, 1, 50, 900], x=[0, 6, 6, 0]), {"model": model}))
    assert_gradient_matches(fitted, np.array([0.1]), step=1e-3, tolerance=1e-3)
    assert fitted.problem.tape.progress[0]["accepted"] < 120


@pytest.mark.parametrize("rate", ["x * (t - 30) / 15", "-x * y + x / 9", "-x + max(0, t - 59)"])
def test_a_state_that_can_come_back_is_never_taken_for_drained(rate):
    states = {"x": {"rate": rate, "initial": 1, "scale": 1}, "y": {"rate": "-0.02", "initial": 1}}
    _, steps = solved({"states": states, "solver": {"atol": 1e-3}}, [1, 60])
    assert not steps["drained"].any()
