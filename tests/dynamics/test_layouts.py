"""Records as they are saved: with no times, side by side, or with times for each variable."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.data.dynamics.layouts import rearrange
from bnode.data.dynamics.table import SeriesTable
from bnode.spec.document import merge
from bnode.spec.dynamics.dataset import SeriesData
from tests.dynamics.jobs import csv, prepare, refusal

TIDY = csv(
    record=["a"] * 4 + ["b"] * 3,
    time=[0, 0.1, 0.2, 0.3, 0, 0.1, 0.2],
    u=[1, 2, 3, 4, 9, 8, 7],
    y=[5, 6, "", 8, 3, 2, 1],
)
SIDE_BY_SIDE = csv(uA=[1, 2, 3, 4], uB=[9, 8, 7, ""], yA=[5, 6, "", 8], yB=[3, 2, 1, ""])
RECORDS = {"a": {"u": "uA", "y": "yA"}, "b": {"u": "uB", "y": "yB"}}
OWN_TIMES = csv(tx=[0, 2, 4], x=[1, 2, 3], ty=[1, 2, ""], y=[7, 8, ""])


def job(**data):
    return {"data": {"inputs": ["u"], **data}}


def contents(table, document):
    resolved, found = prepare(table, document)
    assert prepare(table, resolved.spec.model_dump(mode="json"))[0].spec == resolved.spec
    return found.series, [part.tolist() for part in found.observations], resolved.spec.model


def with_column(table, name, cells):
    lines = zip(table.decode().splitlines(), [name, *cells], strict=True)
    return "\n".join(f"{line},{cell}" for line, cell in lines).encode()


@pytest.mark.parametrize(
    ("table", "data"),
    [
        (SIDE_BY_SIDE, {"records": RECORDS, "time_step": 0.1}),
        (SIDE_BY_SIDE.replace(b"\n", b"\r\r\n"), {"records": RECORDS, "time_step": 0.1}),
        (
            with_column(SIDE_BY_SIDE, "Ts", [0.1, "", "", ""]),
            {"records": RECORDS, "time_step": "Ts"},
        ),
        (with_column(SIDE_BY_SIDE, "t", [0, 0.1, 0.2, 0.3]), {"records": RECORDS}),
        (
            csv(run=list("abababa"), u=[1, 9, 2, 8, 3, 7, 4], y=[5, 3, 6, 2, "", 1, 8]),
            {"series": "run", "time_step": 0.1},
        ),
    ],
)
def test_each_layout_gives_what_the_tidy_table_does(table, data):
    assert contents(table, job(**data)) == contents(TIDY, job(series="record"))


def test_variables_with_their_own_times_are_read_as_a_long_table_is():
    long = csv(time=[0, 2, 4, 1, 2], name=list("xxxyy"), value=[1, 2, 3, 7, 8])
    own = contents(OWN_TIMES, {"data": {"times": {"x": "tx", "y": "ty"}}})
    assert own == contents(long, {"data": {"variable": "name"}})


def test_rows_are_counted_before_a_condition_chooses_among_them():
    data = {"time_step": 0.1, "observe": ["yA"], "where": "time != 0.1 and time <= 0.3"}
    found = prepare(SIDE_BY_SIDE, {"data": data})[1].observations
    assert (found.times.tolist(), found.values.tolist()) == ([0, 0.3], [5, 8])


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.sampled_from([0.1, 4, 1e-9]))
def test_each_series_counts_its_own_rows(labels, step):
    table = SeriesTable.of_numbers({"run": np.array(labels, float)})
    table, _ = rearrange(table, SeriesData(dataset="mine", series="run", time_step=step))
    earlier = [labels[:row].count(label) for row, label in enumerate(labels)]
    np.testing.assert_allclose(table.cells["time"], np.multiply(step, earlier))


@pytest.mark.parametrize(
    ("table", "data", "words"),
    [
        (SIDE_BY_SIDE, {}, "data.time_step"),
        (TIDY, {"time_step": 1}, "the table has one"),
        (b"u,y\n1,2\n2,3\n,\n4,5\n", {"time_step": 1}, "before row 5 of"),
        (b"u,y\n1,2\n,\n3,4\n4,5\n", {"time_step": 1}, "cannot be counted"),
        (SIDE_BY_SIDE, {"time_step": "uA"}, "one number above 0"),
        (SIDE_BY_SIDE, {"time_step": 0}, "greater than 0"),
        (SIDE_BY_SIDE, {"records": RECORDS | {"b": {"y": "yB"}}}, "same names as the first"),
        (SIDE_BY_SIDE, {"records": {"a": {"y": "ya"}}}, "no column 'ya'"),
        (SIDE_BY_SIDE, {"records": {"a": {"uA": "yA"}}}, "the table has one"),
        (TIDY.replace(b"record", b"run"), {"records": {"a": {"z": "run"}}}, "holds texts"),
        (OWN_TIMES, {"times": {"x": "tx"}, "observe": ["x", "y"]}, "times of 'y' too"),
        (OWN_TIMES, {"times": {"x": "ty", "y": "tx"}}, "of 'ty'"),
        (OWN_TIMES, {"times": {"x": "tx", "tx": "ty"}}, "holds times"),
        (OWN_TIMES, {"times": {"x": "tx"}, "time_step": 1}, "remove one"),
        (TIDY, {"initial_window": 2, "validation": 0.2}, "held out whole"),
    ],
)
def test_what_cannot_be_rearranged_is_refused_with_its_cause(table, data, words):
    assert words in refusal(table, {"data": data})


def test_a_held_out_series_is_fitted_only_in_its_initial_window():
    table = csv(a=np.sin(np.arange(40)), b=np.cos(np.arange(40)))
    data = {"records": {"a": {"y": "a"}, "b": {"y": "b"}}, "time_step": 1}
    document = {"data": data | {"validation": {"series": ["b"]}}}

    def fitted_times(changes):
        fitted = prepare(table, merge(document, changes))[1].fitted
        assert (fitted.series == 0).sum() == 40
        return fitted.times[fitted.series == 1].tolist()

    assert fitted_times({}) == [0]
    assert fitted_times({"data": {"initial_window": 3}}) == [0, 1, 2]
    assert fitted_times({"model": {"hidden_states": 1}}) == [0, 1, 2, 3]
    assert contents(table, document | {"model": {"hidden_states": 1}})
    too_long = merge(document, {"data": {"initial_window": 40}})
    assert "none would be scored" in refusal(table, too_long)
