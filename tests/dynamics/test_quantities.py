"""Named quantities, long expressions, noise with a proportional part, and censored values."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bnode.models.dynamics.likelihood import Kind, log_likelihood
from bnode.models.dynamics.model import DynamicsModel
from bnode.spec.document import merge
from bnode.spec.dynamics.expression import evaluate, parse, write
from tests.dynamics import subjects
from tests.dynamics.jobs import (
    DECAY,
    DECAY_TABLE,
    SeriesJob,
    assert_gradient_matches,
    csv,
    prepare,
    refusal,
)


def with_quantities(quantities, **state):
    return merge(DECAY, {"model": {"quantities": quantities, "states": {"x": state}}})


def density(document, table=DECAY_TABLE):
    resolved, found = prepare(table, document)
    return DynamicsModel(resolved.spec, found)


def test_quantities_may_come_in_any_order_and_change_no_bit():
    named = with_quantities({"loss": "pace * x", "pace": {"value": "-k"}}, rate="loss")
    position = np.array([0.1, 0.2, 0.3])
    np.testing.assert_equal(density(named)(position), density(DECAY)(position))


@pytest.mark.parametrize(
    ("quantities", "state", "words"),
    [
        ({"a": "b + 1", "b": "a"}, {}, "It is defined by itself, through a → b → a"),
        ({"a": "kk"}, {}, "model.quantities.a.value: At character 1"),
        ({"k": "2"}, {}, "has this name too"),
        ({"a": {"value": "x", "noise": {}}}, {}, "quantities.a.noise: No column observes this"),
        ({"a": "2 * x"}, {"initial": "a"}, "the initial x is an expression too"),
        ({"a": "2 * x"}, {"dosing": {"lag": "a"}}, "a dose cannot depend on a state, such as x"),
        ({f"q{n}": f"q{n + 1} + 1" if n < 99 else "1" for n in range(100)}, {}, "too deeply"),
    ],
)
def test_a_quantity_that_cannot_be_worked_out_is_refused(quantities, state, words):
    assert words in refusal(DECAY_TABLE, with_quantities(quantities, **state))


def test_quantities_that_share_quantities_do_not_swell():
    squares = {f"q{n}": f"q{n + 1} * q{n + 1}" if n < 40 else "x / x" for n in range(41)}
    model = density(with_quantities(squares, rate="-k * x * sqrt(q0)"))
    assert len(model.problem.system.field.code) < 60


def test_an_undefined_quantity_does_no_harm_where_it_is_not_observed():
    table = csv(time=[0, 1, 2], x=[5, 3, 2], ratio=["", 3, 1])
    model = density(with_quantities({"ratio": "x / t"}), table)
    assert_gradient_matches(model, np.zeros(4), tolerance=1e-4)


def test_a_power_of_a_quantity_survives_a_state_that_has_run_out():
    model = density(with_quantities({"level": "x / 2"}, rate="-9 * k * level^0.5"))
    assert np.isfinite(model(np.zeros(3))[0])


@given(
    st.sampled_from(["+-", "*/"]).flatmap(lambda pair: st.lists(st.sampled_from(pair), max_size=80))
)
def test_a_long_chain_means_what_it_does_from_left_to_right(symbols):
    operands = (1 + number / 7 for number in range(len(symbols)))
    text = "3" + "".join(f" {a} {b!r}" for a, b in zip(symbols, operands, strict=True))
    assert evaluate(parse(text), {}, None) == pytest.approx(eval(text), abs=1e-9)
    assert evaluate(parse(write(parse(text))), {}, None) == pytest.approx(eval(text), abs=1e-9)


def test_a_rate_may_have_fifteen_hundred_terms():
    long = with_quantities({}, rate="0" + " - k * x / 1500" * 1500)
    position = np.array([0.1, 0.2, 0.3])
    assert density(long)(position)[0] == pytest.approx(density(DECAY)(position)[0])


@given(st.floats(-60, 60), st.sampled_from([-1, 1]))
def test_a_censored_value_has_the_normals_tail_and_its_slopes(z, side):
    term, by_mean, by_scale, _ = log_likelihood(Kind.NORMAL, 1 + 2 * z, side, 1.0, 2.0, 0.0)
    assert term == pytest.approx(stats.norm.logcdf(side * z), rel=1e-8, abs=1e-12)
    hazard = math.exp(stats.norm.logpdf(z) - stats.norm.logcdf(side * z))
    assert (by_mean, by_scale) == pytest.approx(
        (-side * hazard / 2, -side * z * hazard / 2), rel=1e-7, abs=1e-9
    )


@pytest.mark.parametrize("kind", [Kind.LOGNORMAL, Kind.PROPORTIONAL])
def test_nothing_is_certainly_below_a_limit(kind):
    assert log_likelihood(kind, 0.1, 1, 0.0, 0.2, 0.0) == (0, 0, 0, 0)
    assert log_likelihood(kind, 0.1, -1, 0.0, 0.2, 0.0)[0] == -math.inf


def test_a_fit_to_censored_values_finds_the_clearance_and_both_parts_of_the_noise(tmp_path):
    times, generator = np.linspace(0.1, 25, 300), np.random.default_rng(0)
    levels = 10 * np.exp(-0.2 * times)
    seen = levels + np.hypot(0.3, 0.15 * levels) * generator.normal(size=len(times))
    table = csv(
        TIME=[0, *times],
        AMT=[100, *0 * times],
        DV=[0, *seen.clip(min=1)],
        CENS=[0, *(seen < 1) * 1],
    )
    noise = {"quantities": {"conc": {"value": "central / V", "noise": {"type": "combined"}}}}
    job = SeriesJob(table, merge(subjects.job(), {"model": noise}), tmp_path).run()
    true = {"CL": 2, "V": 10, "conc.noise": 0.3, "conc.noise.proportional": 0.15}
    for name, value in true.items():
        assert abs(job.report.parameters[name].mean - value) < 3 * job.report.parameters[name].sd
    assert (job.report.scores["train"].examples, job.report.loo.observations) == (
        (seen >= 1).sum(),
        300,
    )
    assert "residuals" not in job.findings
    band = job.predict([0], level=0.6827).observations["conc"]
    assert (band.upper - band.lower) / 2 == pytest.approx(math.hypot(0.3, 1.5), rel=0.15)
