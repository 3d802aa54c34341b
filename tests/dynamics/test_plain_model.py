"""The compiled density and forecasts, beside the plain PyTorch statement of a model."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.plain import PlainModel
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.solvers.dynamics.system import Method
from bnode.spec.dynamics.expression import FUNCTIONS, arity, parse
from tests.dynamics.jobs import csv, normal, prepare

TIGHT = {"rtol": 1e-9, "atol": 1e-10}
COUNTS = csv(time=[0, 0.5, 0.5, 1], x=[9, 4, 7, 3])
TWO_RUNS = csv(
    run="aaaabbb",
    time=[0, 0.2, 0.5, 0.8, 1, 1.3, 1.5],
    x=[1, 1.2, "", 0.8, 0.5, 0.7, 0.9],
    heat=[0, "", 2, 1, 3, "", ""],
    valve=[0, 1, "", 0, 1, 0, ""],
)
DOSES = csv(
    ID="111222",
    TIME=[0, 0.5, 1] * 2,
    AMT=[10, 0, 0, 20, 0, 0],
    DV=[0, 1.5, 2, 0, 3.2, 3.9],
    EVID=[1, 0, 0] * 2,
)


def decay(noise, prior):
    state = {"rate": "-k * x", "initial": normal(8, lower=0), "noise": noise}
    return COUNTS, {}, {"states": {"x": state}, "parameters": {"k": prior}}


def neural(activation):
    networks = {"f": {"hidden": [4, 2], "activation": activation}}
    return COUNTS, {}, {"states": {"x": {"rate": "f(x, t) / 10"}}, "networks": networks}


LOGNORMAL = {"type": "lognormal", "loc": -0.3, "scale": 0.5}
MODELS = {
    "normal": decay({"scale": 2}, normal(1, 0.5)),
    "student_t": decay({"type": "student_t"}, {"type": "cauchy", "upper": 2}),
    "lognormal": decay({"type": "lognormal"}, {"type": "gamma", "shape": 3, "rate": 2}),
    "poisson": decay({"type": "poisson"}, {"type": "uniform", "lower": -1, "upper": 3}),
    "negative_binomial": decay(
        {"type": "negative_binomial"}, {"type": "student_t", "degrees_of_freedom": 3}
    ),
    **{activation: neural(activation) for activation in ("tanh", "sigmoid", "softplus")},
    "doses": (
        DOSES,
        {"series": "ID", "time": "TIME", "observe": {"C": "DV"}, "inputs": {"dose": "AMT"}},
        {
            "states": {
                "gut": {"rate": "-ka * gut", "initial": "dose"},
                "C": {"rate": "ka * gut / V - k * C", "initial": 0},
            },
            "parameters": {"ka": LOGNORMAL, "k": LOGNORMAL, "V": 3},
        },
    ),
    "proportional": decay({"type": "proportional"}, LOGNORMAL),
    "correlated errors": (
        csv(
            run="aaaaabb",
            time=[0, 0.2, 0.2, 0.5, 1.5, 1, 1.3],
            x=[9, 8, 7, "", 3, 8, 6],
            y=[1, "", 2, 4, 6, "", 3],
        ),
        {"series": "run"},
        {
            "states": {
                "x": {"rate": "-k * x", "noise": {"correlated": True}},
                "y": {
                    "rate": "k * x",
                    "initial": 1,
                    "noise": {"type": "lognormal", "correlated": {"share": 0.8}},
                },
            },
            "parameters": {"k": LOGNORMAL},
        },
    ),
    "hidden states": (
        TWO_RUNS,
        {"series": "run", "observe": ["x"]},
        {"hidden_states": 1, "networks": {"field": {"hidden": [3]}}},
    ),
    "a population": (
        csv(
            ID="1111222",
            TIME=[0, 0, 0.5, 1, 0, 0.4, 1],
            AMT=[0, 10, 0, 0, 20, 0, 0],
            DUR=[0, 0, 0, 0, 0.5, 0, 0],
            DV=[0.3, 0, 1.5, 2, 0, 3.2, 3.9],
            CENS=[1, 0, 0, 0, 0, 0, -1],
            WT=[60, 60, 60, 60, 80, 80, 80],
        ),
        {"observe": {"conc": "DV"}, "inputs": ["WT"]},
        {
            "states": {
                "x": {"rate": "-k * x", "dosing": {"lag": "share / 9", "fraction": "share"}}
            },
            "quantities": {
                "conc": {"value": "x / volume + offset", "noise": {"type": "combined"}},
                "volume": "3 * (WT / 70)^power",
            },
            "parameters": {
                "k": LOGNORMAL | {"varies": {"type": "lognormal"}},
                "share": normal(0.7, varies={"type": "logitnormal", "scale": 0.5}),
                "offset": normal(0, 0.1, varies={"type": "normal"}),
                "power": normal(1),
            },
        },
    ),
    "a steady state": (
        COUNTS,
        {"doses": [{"amount": 9, "rate": 9, "interval": 0.8, "steady_state": True}]},
        {
            "states": {"x": {"rate": "-20 * k * x", "dosing": {"fraction": "k"}}},
            "parameters": {"k": LOGNORMAL},
        },
    ),
    "a cubic input": (
        TWO_RUNS,
        {"series": "run", "inputs": {"heat": {"column": "heat", "interpolation": "cubic"}}},
        {
            "states": {"x": {"rate": "heat - k * x"}, "y": {"rate": "x * heat - y", "initial": 1}},
            "parameters": {"k": LOGNORMAL},
        },
    ),
    "inputs, networks and two series": (
        TWO_RUNS,
        {
            "series": "run",
            "inputs": {"heat": "heat", "valve": {"column": "valve", "interpolation": "previous"}},
        },
        {
            "states": {
                "x": {"rate": "f(x, heat)[1] * valve - a * x * y^2", "initial": normal(lower=0)},
                "y": {"rate": "f(x, heat)[0] + sin(pi * t)", "initial": "tanh(a) * x + heat / 9"},
            },
            "parameters": {"a": normal(lower=1, upper=2)},
            "networks": {"f": {"hidden": [3], "activation": "silu"}},
        },
    ),
}


def both(table, data, model):
    resolved, found = prepare(table, {"data": data, "model": model | {"solver": TIGHT}})
    plain = PlainModel(resolved.spec, found.series, found.fitted)
    return DynamicsModel(resolved.spec, found), plain


@pytest.mark.parametrize("kind", MODELS)
def test_the_interpreter_gives_the_plain_density_gradient_and_paths(kind):
    (fast, plain), gaps = both(*MODELS[kind]), []
    for position in np.random.default_rng(0).normal(0, 0.3, (2, fast.layout.size)):
        tracked = torch.tensor(position, requires_grad=True)
        expected = plain.log_density(tracked)
        density, gradient = fast(position)
        gaps.append(density - expected.item())
        (slopes,) = torch.autograd.grad(expected, tracked)
        np.testing.assert_allclose(gradient, slopes, atol=1e-6 * abs(gradient).max())
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-5)

    draw, _ = plain.constrain(tracked.detach())
    flat = np.concatenate(list(draw.values()), axis=None)
    np.testing.assert_allclose(fast.draw(position), flat)
    np.testing.assert_allclose(
        fast.pointwise_log_likelihood(flat), plain.pointwise_log_likelihood(draw), 1e-6, 1e-6
    )
    last, times = len(plain.series) - 1, [0, 0.3, 1.2]
    paths = DrawnSystem(plain.spec, plain.series, [draw]).paths(last, np.array(times))
    expected = plain.solve(draw, last, times, [len(plain.series[last].doses)] * 3).T
    states = np.vstack([paths.variables[name] for name in plain.spec.model.states])
    np.testing.assert_allclose(states, expected, 1e-6, 1e-7)


def test_the_observations_of_a_solve_that_fails_have_no_likelihood():
    state = {"rate": "k * x^2", "initial": 9, "noise": {"scale": 1}}
    fast, _ = both(COUNTS, {}, {"states": {"x": state}, "parameters": {"k": normal()}})
    assert fast.pointwise_log_likelihood(np.ones(1)).tolist() == [-np.inf] * 4


def combine(parts):
    unary = st.sampled_from([name for name in FUNCTIONS if arity(name) == 1])
    return st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*/"), parts),
        st.builds("({})^{}".format, parts, st.sampled_from(["2", "3", "-1", "0.5", "a"])),
        st.builds("{}({})".format, unary, parts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), parts, parts),
    )


@cache
def sketch():
    state = {"rate": "0 * x", "initial": "a + b", "noise": {"scale": 1}}
    model = {"states": {"x": state}, "parameters": {"a": normal(), "b": normal()}}
    return prepare(COUNTS, {"model": model})


@settings(max_examples=50, deadline=None)
@given(st.recursive(st.sampled_from(["a", "b", "2", ".5"]), combine, max_leaves=6))
def test_the_interpreter_differentiates_any_expression_as_autograd_does(text):
    resolved, found = sketch()
    spec = resolved.spec.model_copy(deep=True)
    spec.model.states["x"] = spec.model.states["x"].model_copy(update={"initial": text})
    plain, position = PlainModel(spec, found.series, found.fitted), np.array([0.7, 1.3])
    tracked = torch.tensor(position, requires_grad=True)
    draw, log_prior = plain.constrain(tracked)
    state = plain.evaluate(parse(text), draw, {})
    expected = log_prior - (state - torch.tensor(found.fitted.values)).square().sum() / 2
    (gradient,) = torch.autograd.grad(expected, tracked)
    assume(abs(state) < 1e6 and gradient.isfinite().all())
    np.testing.assert_allclose(DynamicsModel(spec, found)(position)[1], gradient, 1e-8, 1e-8)


@cache
def moving():
    state = {"rate": "a * b * x", "initial": "b", "noise": {"scale": 1}}
    model = {"states": {"x": state}, "parameters": {"a": normal(), "b": normal()}}
    return prepare(csv(time=[0, 0.02], x=[1, 2]), {"model": model})


RATES = st.recursive(st.sampled_from(["a", "x", "x", "(t + 0.4)", "2"]), combine, max_leaves=6)


def stepping(rate, method):
    """A model that crosses its record in two steps."""
    resolved, found = moving()
    spec = resolved.spec.model_copy(deep=True)
    spec.model.states["x"] = spec.model.states["x"].model_copy(update={"rate": rate})
    model = DynamicsModel(spec, found)
    system = model.problem.system._replace(step_size=0.01, method=method.value)
    model.problem = model.problem._replace(system=system)
    return model


@settings(max_examples=60)
@given(RATES)
def test_a_native_step_of_any_rate_is_the_interpreters(rate):
    model, position = stepping(rate, Method.EXPLICIT), np.array([0.7, 1.3])
    assert all(model.problem.system.native)
    native = model(position)
    model.problem = model.problem._replace(system=model.problem.system._replace(native=(0, 0)))
    density, gradient = model(position)
    assert native[0] == pytest.approx(density, rel=1e-10)
    assume(np.isfinite(density))
    np.testing.assert_allclose(native[1], gradient, 1e-9, 1e-9)


@settings(max_examples=60)
@given(RATES)
def test_a_stiff_step_of_any_rate_has_the_explicit_ones_value_and_gradient(rate):
    position = np.array([0.7, 1.3])
    explicit, stiff = (stepping(rate, it) for it in (Method.EXPLICIT, Method.STIFF))
    density, gradient = explicit(position)
    rows = explicit.problem.tape.rows[:13]
    assume(np.isfinite(density) and abs(rows).max() < 20)
    assume(np.ptp(rows, axis=0).max() < 0.1)
    assert stiff(position)[0] == pytest.approx(density, abs=1e-5)
    np.testing.assert_allclose(stiff(position)[1], gradient, atol=1e-4)
