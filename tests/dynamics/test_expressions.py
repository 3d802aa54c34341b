import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.translation import Translator
from bnode.solvers.dynamics.interpreter import tabulate
from bnode.spec.dynamics.expression import FUNCTIONS, arity, evaluate, parse, write
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.section import FieldError

NAMES = {"x": 0.7, "y": -1.3, "t": 2.0}


def value(text):
    return evaluate(parse(text), NAMES, network=None)


def compiled(text, xs=(NAMES["x"],)):
    layout = Layout(SeriesModel(), series=1)
    program = Translator(SeriesModel(), layout, ["x", "y"], []).program([parse(text)])
    rows = np.zeros((len(xs), program.width))
    rows[:, 0], rows[:, 1:3] = xs, (NAMES["y"], NAMES["t"])
    tabulate(program, layout.blank_values(), rows)
    return rows[:, program.outputs[0]]


def combine(parts):
    unary = st.sampled_from(["-", "", *(name for name in FUNCTIONS if arity(name) == 1)])
    return st.one_of(
        st.builds("{} {} {}".format, parts, st.sampled_from("+-*/"), parts),
        st.builds("({})**{}".format, parts, st.sampled_from(["2", "3", "-1", "0", "0.5", "x"])),
        st.builds("{}({})".format, unary, parts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), parts, parts),
    )


EXPRESSIONS = st.recursive(
    st.sampled_from([*NAMES, "2", ".5", "1e-1", "pi"]), combine, max_leaves=8
)


@given(EXPRESSIONS)
def test_an_expression_means_what_it_does_in_python_and_so_does_its_program(text):
    try:
        expected = eval(text, {"pi": math.pi, **FUNCTIONS, **NAMES})
    except (ArithmeticError, ValueError, TypeError):
        expected = None
    assume(isinstance(expected, int | float) and abs(expected) < 1e6)
    assert value(text) == pytest.approx(expected, rel=1e-12)
    assert compiled(text)[0] == pytest.approx(expected, rel=1e-9, abs=1e-9)


@given(EXPRESSIONS)
def test_an_expression_is_written_out_as_it_was_meant(text):
    assert parse(write(parse(text))) == parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("-2^2", -4), ("2^3^2", 512), ("2^-1", 0.5), ("8 / 4 / 2", 1), ("3 − 2 × 2·1", -1)],
)
def test_powers_bind_tightest_and_to_the_right(text, expected):
    assert value(text) == expected


@given(st.text("xy2e.+-*/^(),[] _'\"\\\n\ud800é٣", max_size=30) | st.text(max_size=30))
def test_any_text_parses_or_is_refused_with_a_place_in_it(text):
    try:
        assert parse(text) == parse(f" ({text})")
    except FieldError as error:
        assert 1 <= int(str(error).split()[2].rstrip(",")) <= len(text) + 1  # noqa: PT017
        str(error).encode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 x", "At character 3, '2 ▶x': 'x' cannot stand here. Write an operator, such as *"),
        ("(x + y", "At character 7, '(x + y▶': the expression ends too soon"),
        ("x.real", "At character 2"),
        ("__import__('os')", "At character 12"),
        ("f(x)[-1]", "the number of an output"),
        ("1e999", "too large"),
        ("(" * 100 + "x", "nested more than 30 deep"),
        ("x+" * 5000 + "x", "may have 10,000 names"),
        ("(" * 12 + "x" + ("+x" * 15 + ")") * 12, "nested too deeply"),
    ],
    ids=lambda text: text[:16],
)
def test_a_mistake_is_shown_with_its_position(text, message):
    with pytest.raises(FieldError) as caught:
        parse(text)
    assert message in str(caught.value)


def test_the_vectorised_tanh_is_exact_to_a_few_ulps_everywhere():
    sizes = np.concatenate([np.geomspace(1e-290, 1e3, 5000), np.linspace(0, 25, 5000), [np.inf]])
    xs = np.concatenate([sizes, -sizes, [np.nan]])
    np.testing.assert_allclose(compiled("tanh(x)", xs), np.tanh(xs), rtol=2e-15)


@pytest.mark.parametrize("text", ["max(x, 1)", "min(1, x)", "max(1, x)"])
def test_min_and_max_do_not_hide_a_nan(text):
    assert np.isnan(compiled(text, [np.nan]))
