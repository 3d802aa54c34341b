"""The row filter, series with several columns, and inputs made of texts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.data.dynamics.rows import select_rows
from bnode.data.dynamics.table import SeriesTable
from bnode.spec.document import merge
from bnode.spec.section import FieldError
from tests.dynamics.jobs import DECAY, csv, prepare, refusal

TABLE = csv(
    **{
        "strain": ["wild"] * 4 + ["mutant"] * 4,
        "heat (C)": [20, 20, 30, 30] * 2,
        "time": [0, 1] * 4,
        "x": [1, 2, 3, 4, 5, 6, 7, 8],
        "flag": [1, 0, "", 0, 0, 0, 0, 1],
        "when": [f"2024-03-0{day}" for day in range(1, 9)],
    }
)
JOB = merge(DECAY, {"data": {"time": "time", "series": ["strain", "heat (C)"]}})


def read(**data):
    return prepare(TABLE, merge(JOB, {"data": data}))[1]


def test_several_columns_name_a_series_and_may_be_its_inputs():
    found = read(inputs={"heat": "heat (C)", "wild": {"column": "strain", "equals": "wild"}})
    assert [series.name for series in found.series] == [
        "wild/20",
        "wild/30",
        "mutant/20",
        "mutant/30",
    ]
    inputs = [[knots.values for knots in series.inputs.values()] for series in found.series]
    assert inputs == [[[20], [1]], [[30], [1]], [[20], [0]], [[30], [0]]]
    assert read(validation={"series": ["mutant/20"]}).held_out.nonzero()[0].tolist() == [5]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x > 2 and x <= 6 or x = 8", [3, 4, 5, 6, 8]),
        ("x > 2 and (x <= 4 or time == 1)", [3, 4, 6, 8]),
        ("not heat_C < 25", [3, 4, 7, 8]),
        ("strain == 'mutant'", [5, 6, 7, 8]),
        ('"wild" != strain', [5, 6, 7, 8]),
        ("flag == 0", [2, 4, 5, 6, 7]),
        ("flag != 1", [2, 3, 4, 5, 6, 7]),
        ("abs(x - 4) * 2 < 3", [3, 4, 5]),
        ("when >= '2024-03-05'", [5, 6, 7, 8]),
    ],
)
def test_a_condition_keeps_its_rows(where, kept):
    assert read(where=where).observations.values.tolist() == kept


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("x", "neither true nor false"),
        ("x > 1 and time", "neither true nor false"),
        ("1 < x < 5", "join two comparisons"),
        ("tme > 0", "Did you mean 'time'?"),
        ("strain == 'Wild'", "Did you mean 'wild'?"),
        ("strain == wild", "Compare it with a text in quotes"),
        ("x == 'a'", "a text can only be compared"),
        ("open(x) > 0", "the functions here are"),
        ("x > 99", "No row meets"),
        ("when > 'soon'", "times are dates"),
    ],
)
def test_a_wrong_condition_is_explained(where, words):
    message = refusal(TABLE, merge(JOB, {"data": {"where": where}}))
    assert message.startswith("data.where")
    assert words in message


NUMBERS = SeriesTable.of_numbers({"a": np.arange(-3.0, 4), "b": np.arange(7.0) % 3})
COMPARISONS = st.builds(
    "{} {} {}".format,
    st.sampled_from(["a", "b", "a - b", "(a + 1) * b"]),
    st.sampled_from(["<", "<=", "==", "!=", ">", ">="]),
    st.sampled_from(["b", "0", "-1", "2 * a"]),
)


def connect(parts):
    both = st.builds("{} {} {}".format, parts, st.sampled_from(["and", "or"]), parts)
    return st.one_of(both, parts.map("({})".format), parts.map("not {}".format))


@given(st.recursive(COMPARISONS, connect, max_leaves=8))
def test_a_condition_means_what_it_does_in_python(text):
    text = f"{text} or a == 3"
    rows = zip(*NUMBERS.cells.values(), strict=True)
    expected = [a for a, b in rows if eval(text, {"a": a, "b": b})]
    assert select_rows(NUMBERS, text, []).cells["a"].tolist() == expected


@given(
    st.lists(st.sampled_from([*"ab1()<=>!'\",-[]", " and ", " or ", "not ", "min"]), max_size=12)
)
def test_any_text_gives_rows_or_a_message(parts):
    try:
        assert len(select_rows(NUMBERS, "".join(parts), [])) > 0
    except FieldError as error:
        key = error.key
        assert key == "data.where"
