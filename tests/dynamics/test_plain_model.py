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
    paths = DrawnSystem(plain.spec, last + 1, [draw]).paths(last, plain.series[last], times)
    expected = plain.solve(draw, last, times).T
    np.testing.assert_allclose(np.vstack(list(paths.states.values())), expected, 1e-6, 1e-7)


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
