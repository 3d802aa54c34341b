"""The compiled density, beside SciPy's solver and distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, interpolate, stats

from bnode.models.dynamics.likelihood import Kind, log_likelihood
from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.priors import unconstrain
from bnode.solvers.dynamics.forcing import Forcing, spline_through
from tests.dynamics.jobs import DECAY, DECAY_TABLE, csv, normal, prepare

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
COUNTS = csv(time=[0, 1, 1, 2.5], x=[9, 4, 7, 1])


def target_of(table, document):
    resolved, measurements = prepare(table, document)
    return DynamicsModel(resolved.spec, measurements)


def assert_gradient_is_the_slope(target, position):
    shifts = 1e-6 * np.eye(len(position))
    slopes = [(target(position + h)[0] - target(position - h)[0]) / 2e-6 for h in shifts]
    np.testing.assert_allclose(target(position)[1], slopes, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (normal(1, 2), stats.norm(1, 2)),
        (normal(1, 2, lower=-1), stats.norm(1, 2)),
        (normal(1, 2, upper=3), stats.norm(1, 2)),
        ({"type": "lognormal", "loc": 0.3, "scale": 0.5}, stats.lognorm(0.5, scale=np.exp(0.3))),
        ({"type": "cauchy", "scale": 2, "lower": 0, "upper": 4}, stats.cauchy(0, 2)),
        ({"type": "student_t", "degrees_of_freedom": 3, "loc": 1}, stats.t(3, 1)),
        ({"type": "gamma", "shape": 3, "rate": 2}, stats.gamma(3, scale=0.5)),
        ({"type": "uniform", "lower": -1, "upper": 3}, stats.uniform(-1, 4)),
    ],
)
def test_a_prior_is_its_distribution_times_the_jacobian(prior, distribution):
    state = {"rate": "0 * k", "initial": 1, "noise": {"scale": 1}}
    target = target_of(COUNTS, {"model": {"states": {"x": state}, "parameters": {"k": prior}}})
    gaps = []
    for position in np.array([[-1.2], [0.1], [0.9]]):
        (value,), (slope,) = (
            target.draw(position),
            (target.draw(position + 1e-6) - target.draw(position - 1e-6)) / 2e-6,
        )
        gaps.append(target(position)[0] - distribution.logpdf(value) - np.log(abs(slope)))
        assert unconstrain(target.problem.priors, np.array([value])) == pytest.approx(position)
        assert_gradient_is_the_slope(target, position)
    assert np.ptp(gaps) < 1e-7


@pytest.mark.parametrize(
    ("kind", "log_density"),
    [
        ("normal", stats.norm.logpdf),
        ("lognormal", lambda y, x, s: stats.lognorm.logpdf(y, s, scale=x)),
        ("student_t", lambda y, x, s: stats.t.logpdf(y, 4, x, s)),
        ("poisson", lambda y, x, _: stats.poisson.logpmf(y, x)),
        ("negative_binomial", lambda y, x, s: stats.nbinom.logpmf(y, s**-2, 1 / (1 + x * s**2))),
    ],
)
def test_each_kind_of_noise_is_its_distribution(kind, log_density):
    flat = {"type": "lognormal", "scale": 1}  # Its log density over the position is −u²/2.
    noise = {"type": kind} | ({} if kind == "poisson" else {"scale": flat})
    states = {"x": {"rate": "-k * x", "initial": 8, "noise": noise}}
    model = {"states": states, "parameters": {"k": flat}, "solver": TIGHT}
    target, gaps = target_of(COUNTS, {"model": model}), []
    for logs in np.array([[-1, -2], [0.2, 0.5], [-0.5, -0.7]]):
        (k, scale), position = np.exp(logs), logs[: target.layout.size].copy()
        expected = log_density([9, 4, 7, 1], 8 * np.exp(-k * np.array([0, 1, 1, 2.5])), scale)
        gaps.append(target(position)[0] - expected.sum() + position @ position / 2)
        assert_gradient_is_the_slope(target, position)
    assert np.ptp(gaps) < 1e-7


@given(st.integers(0, 10_000), st.floats(0.1, 10_000), st.floats(-12, -6))
def test_a_negative_binomial_tends_to_poisson_without_rounding_error(count, mean, log_scale):
    nearly = log_likelihood(Kind.NEGATIVE_BINOMIAL, count, 0, mean, 10**log_scale, 0)
    exactly = log_likelihood(Kind.POISSON, count, 0, mean, 0, 0)
    assert nearly[:2] == pytest.approx(exactly[:2], rel=1e-6, abs=1e-4)


def test_the_gradient_holds_through_every_function_networks_inputs_and_several_series():
    table = csv(
        run="aaaabbb",
        time=[0, 0.4, 1, 2, 1, 1.7, 2],
        x=[1, 1.2, "", 0.8, 0.5, 0.7, 0.9],
        heat=[0, "", 2, 1, 3, "", ""],
        valve=[0, 1, "", 0, 1, 0, ""],
    )
    states = {
        "x": {
            "rate": "f(x, heat)[1] * valve - abs(x)^a / (1 + sqrt(abs(y))) + sin(a * t) - min(x, 9)"
        },
        "y": {
            "rate": "f(x, heat)[0] + g(exp(-y)) * max(cos(x), -2) "
            "- softplus(y) * log(2 + sigmoid(a))",
            "initial": "tanh(a) * x + heat",
        },
    }
    networks = {"f": {"hidden": [5], "activation": "silu"}, "g": {"hidden": [3, 2]}}
    model = {"states": states, "parameters": {"a": normal(lower=1)}, "networks": networks}
    inputs = {"heat": "heat", "valve": {"column": "valve", "interpolation": "previous"}}
    states["x"]["initial"] = normal(lower=0)
    document = {"data": {"series": "run", "inputs": inputs}, "model": model | {"solver": TIGHT}}
    target = target_of(table, document)
    # With equal steps, the density is smooth enough to be differenced.
    target.problem = target.problem._replace(system=target.problem.system._replace(step_size=0.05))
    assert_gradient_is_the_slope(
        target, np.random.default_rng(0).normal(0, 0.1, target.layout.size)
    )


@pytest.mark.parametrize("interpolation", ["linear", "previous", "cubic"])
def test_an_input_is_integrated_exactly_as_the_solve_stops_at_each_knot(interpolation):
    times, flow = np.array([0, 0.3, 0.31, 2, 5]), np.array([0, 100, 0, -1, 4])
    volume = {
        "previous": np.cumsum(np.diff(times) * flow[:-1]),
        "linear": integrate.cumulative_trapezoid(flow, times),
        "cubic": spline_through(times, flow).antiderivative()(times[1:]),
    }[interpolation]
    state = {"rate": "k * flow", "initial": 0, "noise": {"scale": 1e-9}}
    document = {
        "data": {"inputs": {"flow": {"column": "flow", "interpolation": interpolation}}},
        "model": {"states": {"x": state}, "parameters": {"k": normal(1, 1)}},
    }
    target = target_of(csv(time=times, flow=flow, x=[0, *volume]), document)
    assert target(np.zeros(1))[0] == pytest.approx(-5 * np.log(1e-9), abs=1e-3)
    assert target.problem.tally["rejected"] == 0


@given(
    st.lists(
        st.tuples(st.integers(-5, 20), st.integers(0, 2)), min_size=1, unique_by=lambda k: k[0]
    )
)
def test_a_forcing_interpolates_as_numpy_does_and_holds_its_ends(knots):
    (times, values), at = np.array(sorted(knots), float).T, np.arange(0, 25, 0.25)
    inputs = [(times, values, way) for way in ("linear", "previous", "cubic")]
    linear, held, cubic = Forcing.through([*inputs, (times + 0.3, values, "linear")]).at(at).T[:3]
    spline = spline_through(times, values) if len(times) > 1 else lambda _: values[0]
    np.testing.assert_allclose(cubic, spline(at.clip(times[0], times[-1])), atol=1e-9)
    np.testing.assert_allclose(linear, np.interp(at, times, values), atol=1e-12)
    assert held.tolist() == [values[times <= t][-1] if t >= times[0] else values[0] for t in at]


def test_a_cubic_input_is_a_spline_across_a_missing_value_and_a_line_across_a_gap():
    times = np.delete(np.arange(40.0), [5, *range(20, 30)])
    spline, at = spline_through(times, values := np.sin(times)), np.arange(0, 19, 0.1)
    np.testing.assert_allclose(spline(at), interpolate.CubicSpline(times[:19], values[:19])(at))
    assert spline(24.5) == pytest.approx((np.sin(19) + np.sin(30)) / 2)
    step = spline_through(np.array([0, 10, 10.1, 20]), np.array([0.0, 0, 1, 1]))
    assert step([5, 15]).tolist() == [0, 1]


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(-1, 1)), min_size=2, max_size=12))
def test_a_cubic_input_stays_near_its_values_however_they_are_spaced(knots):
    logs, values = np.transpose(knots)
    times = np.exp(logs).cumsum()
    assert abs(spline_through(times, values)(np.linspace(times[0], times[-1], 500))).max() < 8


def test_a_solve_that_fails_has_no_density_and_says_why():
    target = target_of(
        DECAY_TABLE, {"model": DECAY["model"] | {"states": {"x": {"rate": "k * x^2"}}}}
    )
    assert target(np.zeros(3))[0] == -np.inf
    assert "the solve failed at 0.199" in target.failure()
    assert "blows up" in target.failure()


def test_batches_of_series_average_to_the_whole():
    table = csv(run="aabbcc", time=[0, 1] * 3, x=[3, 1, 4, 1, 5, 2])
    target = target_of(table, DECAY | {"data": {"series": "run"}})
    position, parts = np.linspace(-0.5, 0.5, 5), []
    whole = np.append(*target(position))
    for series in range(3):
        target.problem = target.problem._replace(batch=np.array([series]))
        parts.append(np.append(*target(position)))
    np.testing.assert_allclose(np.mean(parts, axis=0), whole)
