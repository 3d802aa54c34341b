"""From a file to series."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dynamics.jobs import DECAY, csv, prepare, refusal

GAUSE = ["Saccharomyces_exiguus", "Paramecium_aurelia"]
RUNS = b"run,time,x,dose\nb,1,5,2\na,0,1,3\nb,3,6,\na,2,2,\na,4,3,\nb,2,7,\n"


def cells(table, **data):
    """`(series, time since its start, state, value, held out)` of each observation."""
    _, found = prepare(table, {"data": data})
    names, states = [series.name for series in found.series], list(found.data.observe)
    rows = zip(*found.observations[:4], found.held_out, strict=True)
    return [(names[s], time, states[c], value, held) for s, time, c, value, held in rows]


def test_times_may_be_unsorted_irregular_and_repeated_and_cells_missing():
    table = b"t,x,y\n3.5,NA,6\n1,1,\n2,2,n/a\n2,3,5\n9,-,?\n"
    assert [row[1:4] for row in cells(table)] == [
        (0, "x", 1),
        (1, "x", 2),
        (1, "x", 3),
        (1, "y", 5),
        (2.5, "y", 6),
    ]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.sampled_from("xy"), st.integers(-9, 9))), st.randoms()
)
def test_a_long_table_in_any_order_reads_as_the_wide_one(rows, random):
    rows = [(0, "x", 1), (0, "y", 2), (5, "x", 3), *rows]
    wide = {name: [v if n == name else "" for _, n, v in rows] for name in "xy"}
    expected = cells(csv(time=[row[0] for row in rows], **wide))
    random.shuffle(rows)
    long = csv(**dict(zip(("time", "what", "value"), zip(*rows, strict=True), strict=True)))
    assert sorted(cells(long, variable="what")) == sorted(expected)
    assert len(expected) == len(rows)


def test_dates_count_in_the_chosen_unit_from_the_chosen_start():
    table = b"when,x\n2024-03-01,1\n2024-03-02 12:00,2\n"
    assert [row[1] for row in cells(table)] == [0, 1.5]
    assert [row[1] for row in cells(table, time_unit="hours", start="2024-02-28")] == [48, 84]


def test_each_series_has_its_own_grid_start_and_constants():
    _, found = prepare(RUNS, {"data": {"series": "run", "inputs": ["dose"]}})
    assert [(c.name, c.start, c.end, c.inputs["dose"].values) for c in found.series] == [
        ("b", 1, 3, [2]),
        ("a", 0, 4, [3]),
    ]
    assert found.observations.times.tolist() == [0, 1, 2, 0, 2, 4]
    assert found.data.observe == {"x": "x"}


@pytest.mark.parametrize(
    ("validation", "held"),
    [(0.5, [6, 3]), ({"after": 1}, [7, 6, 2, 3]), ({"series": ["a"]}, [2, 3])],
)
def test_the_last_part_or_whole_series_are_held_out_but_for_their_first_time(validation, held):
    table = RUNS + b"a,0.5,9,\n" * (validation == {"after": 1})
    found = cells(table, series="run", observe=["x"], validation=validation)
    assert [value for *_, value, is_held in found if is_held] == held


def test_held_out_values_shape_no_default():
    tables = (csv(time=range(6), x=[1, 2, 4, 3, last, last]) for last in (5, 5000))
    one, other = (prepare(table, {"data": {"validation": 0.3}})[0].spec for table in tables)
    assert one == other


@pytest.mark.parametrize("table", [RUNS, RUNS.replace(b"\na", b"\n1").replace(b"\nb", b"\n2")])
def test_a_column_that_parts_rows_of_one_time_is_never_silently_ignored(table):
    assert "differ in 'run'. If that names separate runs, set data.series" in refusal(table, {})
    assert "set data.series to null" in refusal(table, {"data": {"observe": ["x"]}})
    resolved, _ = prepare(table, {"data": {"observe": ["x"], "series": None}})
    assert "taken for replicates" in resolved.warnings[0]


def test_two_things_that_were_measured_in_one_series_are_not_taken_for_replicates():
    table = csv(id="aaaabbbb", time=[0, 0, 1, 1] * 2, analyte="pq" * 4, x=np.arange(8) / 7)
    data = {"series": "id", "observe": ["x"]}
    assert "set data.variable to null" in refusal(table, {"data": data})
    assert len(cells(table, **data, variable=None)) == 8


@pytest.mark.parametrize(
    ("name", "labels", "asks"),
    [
        ("tank", "aaabbbccc", True),
        ("tank", "111222333", True),
        ("Run ID", "757575999", True),
        ("weather", "aabbaabba", False),
        ("remark", ["", "open", "open", "", "", "", "shut", "shut", ""], False),
        ("heater", "000055555", False),
        ("site", "aaaaaaaaa", False),
    ],
)
def test_runs_at_different_times_are_not_joined_unless_the_job_says_so(name, labels, asks):
    table = csv(**{name: labels}, time=range(9), x=np.arange(9) / 7)
    document = {"data": {"observe": ["x"]}}
    if asks:
        assert f"data.series: Column {name!r} looks like the label of 3" in refusal(table, document)
        assert len(prepare(table, {"data": {"series": name}})[1].series) == 3
        document["data"]["series"] = None
    resolved, found = prepare(table, document)
    assert (len(found.series), len(resolved.warnings)) == (1, asks)
    assert prepare(table, resolved.spec.model_dump(mode="json"))[0].spec == resolved.spec


def test_unnamed_row_numbers_are_no_state_and_a_misspelt_variable_is_mentioned():
    assert {row[2] for row in cells(b'time,x,""\n0,5,1\n1,6,2\n')} == {"x"}
    table = b"time,what,value\n0,x,1\n1,x,2\n2,x.,3\n"
    resolved, _ = prepare(table, {"data": {"variable": "what", "observe": ["x"]}})
    assert "'x.' stands once" in resolved.warnings[0]


@pytest.mark.parametrize(
    ("table", "data", "message"),
    [
        (b"a,b\n0.5,2\n3,4\n", {}, "data.time: Say which column holds the times: one of 'a', 'b'"),
        (b"time,x\n0,1\n,2\n3,3\n", {}, "no cell in 'time', whose first gap is in row 3"),
        (b"time,x\n0,1\n0,2\n", {}, "data.time: Every observation to fit is at its series' start"),
        (RUNS, {"time": "run"}, "data.time: Column 'run' holds neither numbers nor dates"),
        (RUNS, {"series": "runs"}, "There is no column 'runs'. Did you mean 'run'?"),
        (RUNS, {"series": "time"}, "data.series: 'time' is data.time"),
        (RUNS, {"series": "run", "start": 0.5}, "data.start: Series 'a' is observed at 0"),
        (RUNS, {"series": "run", "start": "2024-01-01"}, "data.start: The table's times are num"),
        (RUNS, {"series": "run", "time_unit": "days"}, "data.time_unit: This is for dates"),
        (RUNS, {"series": "run", "observe": {"x": "run"}}, "has another role, or no numbers"),
        (RUNS, {"series": "run", "validation": {"series": ["c"]}}, "There is no series 'c'"),
        (RUNS, {"series": "run", "validation": {"after": 9}}, "holds out no observation"),
        (RUNS, {"series": "run", "value": "x"}, "set data.variable too"),
        (RUNS, {"variable": "run"}, "data.value: Name the column of numbers"),
        (
            RUNS,
            {"series": None, "observe": ["dose"], "inputs": ["x"]},
            "data.inputs.x: The table has two values",
        ),
        (RUNS + b"c,0,1,\n", {"series": "run", "inputs": ["dose"]}, "Series 'c' has no value"),
        (RUNS, {"dataset": "digits"}, "data.dataset: digits is not a table"),
        (RUNS, {"dataset": "simulated/spirals"}, "Did you mean 'simulated/spiral'?"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_table_that_does_not_fit_its_roles_is_refused_with_the_fix(table, data, message):
    assert message in refusal(table, {"data": data})


def test_states_find_the_columns_of_their_names_and_the_rest_is_mentioned():
    resolved, _ = prepare(b"Time,X,other\n0,1,5\n1,2,6\n", DECAY)
    assert resolved.spec.data.observe == {"x": "X"}
    assert "No state is named after 'other'" in resolved.warnings[0]


@pytest.mark.parametrize(
    ("name", "data", "observe", "count", "span", "total"),
    [
        ("hudson-bay-lynx-hare.csv", {}, ["Lynx", "Hare"], 42, 20, 1139.2),
        ("influenza_england_1978_school.csv2", {}, ["in_bed", "convalescent"], 28, 13, 2496),
        ("gause_fig3.csv", {"variable": "Species"}, GAUSE, 36, 19, 2234.2),
    ],
)
def test_published_files_load_as_they_are(test_data, name, data, observe, count, span, total):
    _, found = prepare((test_data / "series" / name).read_bytes(), {"data": data})
    assert list(found.data.observe) == observe
    assert (len(found.held_out), found.observations.times.max()) == (count, span)
    assert np.sum(found.observations.values) == pytest.approx(total)
    assert not found.notes
