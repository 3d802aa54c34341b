"""Tables that are easy to misread. Each gives the right cells, or a refusal with the cause."""

import io
import zipfile
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.data.arrays import DataError
from bnode.spec.section import FieldError
from tests.data.uploading import Uploaded, fault, like, read, xlsx, zipped
from tests.dynamics.jobs import DECAY, prepare, refusal

HEADER = "dose,mass,y"
ROWS = [f"{i / 4},{70.5 + i * i},{i / 8}" for i in range(8)]
THIS_YEAR = datetime.now(UTC).year


def table(*lines):
    return "\n".join(lines).encode()


CLEAN = Uploaded(table(HEADER, *ROWS))


def days(upload):
    return [datetime.fromtimestamp(each, UTC).date() for each in upload.columns()["date"]]


def dated(cells, **options):
    return Uploaded(
        table("date,x", *(f"{cell},{i / 4}" for i, cell in enumerate(cells))), **options
    )


def test_years_of_two_digits_are_in_the_past():
    assert [day.year for day in days(Uploaded(fault("two_digit_years.csv")))] == [
        *range(1960, 1980)
    ]


def test_years_on_both_sides_of_the_present_need_their_century():
    years = range(THIS_YEAR - 3, THIS_YEAR + 3)
    cells = [f"15/06/{year % 100:02}" for year in years]
    with pytest.raises(DataError, match=r"row 6 .* two centuries: set the option `earliest_year`"):
        dated(cells)
    assert [day.year for day in days(dated(cells, earliest_year=2000))] == [*years]


def test_a_year_of_two_digits_may_come_first():
    expected = [date(2024, 1, 13) + timedelta(n) for n in (0, 7, 21, 28, 49, 56)]
    cells = [f"{day:%y-%m-%d}" for day in expected]
    with pytest.raises(DataError, match="`dates` to year_first"):
        dated(cells)
    assert days(dated(cells, dates="year_first")) == expected


@settings(max_examples=40)
@given(st.lists(st.dates(date(THIS_YEAR - 89, 1, 1), date(THIS_YEAR, 12, 31)), min_size=1))
def test_any_days_of_the_last_ninety_years_read_back_in_order(expected):
    expected = sorted([*expected, date(2020, 1, 20)])
    assert days(dated(f"{day:%d.%m.%y}" for day in expected)) == expected


def test_a_cell_that_starts_with_a_hash_is_data():
    upload = Uploaded(content := fault("hash_cells.csv"))
    assert upload.columns()["part"] == ["# 2", "A", "B"] * 20
    assert len(read(content, like(upload)).names) == 60
    assert len(Uploaded(content.split(b"\n", 1)[1]).columns()["column_1"]) == 60


def test_a_lone_column_keeps_texts_that_look_like_comments_or_notes():
    colours = ["#ff0000", "# 2", "dark blue"]
    upload = Uploaded(table("c,y", *(f"{c},{i / 4}" for i, c in enumerate(colours * 2))))
    assert list(read(table("c", *colours), like(upload)).inputs["c"]) == colours


@pytest.mark.parametrize("row", ["# A,9,9", "# checked, by Ada, twice", "# 3 rows,,", "## Part 2"])
def test_comments_and_rows_that_were_commented_out_are_left_out(row):
    assert Uploaded(table("k,a,y", "A,1,2", row, "B,3,4")).columns()["a"] == [1, 3]


def test_a_row_that_may_be_a_comment_or_data_needs_the_option():
    content = table("k,a,y", "A,1,2", "# of parts,9,9", "B,3,4")
    with pytest.raises(DataError, match=r"Row 3 .* option `comments`"):
        Uploaded(content)
    assert Uploaded(content, comments=True).columns()["a"] == [1, 3]
    assert Uploaded(content, comments=False).columns()["a"] == [1, 9, 3]


def with_saved_values(workbook, values):
    """openpyxl saves no value with a formula, so these are put in as another writer would."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = {
            name: archive.read(name).replace(b"<v />", b"<v></v>") for name in archive.namelist()
        }
    for value in values:
        sheet = parts["xl/worksheets/sheet1.xml"]
        parts["xl/worksheets/sheet1.xml"] = sheet.replace(b"<v></v>", b"<v>%d</v>" % value, 1)
    return zipped(parts)


FORMULAS = xlsx(A=[["a", "b", "y"], [1, 2, 0.5], [3, "=A3-3", 0.25], [5, "=A4-3", 0.75]])


def test_formulas_with_no_saved_value_are_refused_with_their_cells():
    with pytest.raises(DataError, match="'x' has 10 formulas, from B22 to B31"):
        Uploaded(fault("unsaved_formulas.xlsx"))


@pytest.mark.parametrize("values", [(), (0, 0)], ids=["openpyxl", "xlsxwriter"])
def test_such_formulas_stop_only_what_uses_their_column(values):
    upload = Uploaded(with_saved_values(FORMULAS, values))
    with pytest.raises(FieldError, match="2 formulas, from B3 to B4"):
        upload.info()
    assert upload.load(features=["a"])[0].tolist() == [[1], [3], [5]]


def test_a_formula_counts_as_its_saved_value_in_uploads_and_predictions():
    upload = Uploaded(with_saved_values(FORMULAS, (0, 2)))
    assert upload.columns()["b"] == [2, 0, 2]
    with pytest.raises(DataError, match="2 formulas, from B3 to B4"):
        read(FORMULAS, like(upload))


NOTED = [f"{row},{'check this' * (i == 2)}" for i, row in enumerate(ROWS)]
CELLS = [[float(cell) for cell in row.split(",")] for row in ROWS]
UNTIDY = {
    "bare units": table(HEADER, "mg,kg,mmol/L", *ROWS),
    "some units": table(HEADER, "", ",1/s,%", *ROWS),
    "units in a workbook": xlsx(A=[HEADER.split(","), ["µg", "°C"], *CELLS]),
    "a note in a column with no name": table(f"{HEADER},", *NOTED),
    "a note in a column of notes": table(f"{HEADER},Notes", *NOTED),
    "a note after one row": table(HEADER, *(row.rstrip(",") for row in NOTED)),
    "a note in its own row": table(f"{HEADER},", *NOTED[:4], ",,,why?", *NOTED[4:]),
    "a note among ids": table(
        f"id,{HEADER}", *(f"{'redone' if i == 3 else 40 + i},{r}" for i, r in enumerate(ROWS))
    ),
    "a note among row numbers": table(
        f"n,{HEADER}", *(f"{'redone' if i == 3 else i + 1},{r}" for i, r in enumerate(ROWS))
    ),
    "a note among dates": table(
        f"seen,{HEADER}", *(f"{'lost' if i == 0 else '2024-03-01'},{r}" for i, r in enumerate(ROWS))
    ),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_units_and_stray_notes_change_neither_a_job_nor_a_prediction(kind):
    (inputs, labels), (expected, clean_labels) = Uploaded(UNTIDY[kind]).load(), CLEAN.load()
    assert (inputs.tolist(), labels) == (expected.tolist(), clean_labels)
    assert read(UNTIDY[kind], like(CLEAN)).inputs["mass"].tolist() == CLEAN.columns()["mass"]


def test_a_stray_note_stops_only_the_jobs_that_use_its_column():
    content = table("t,x,temperature", "0,5,20.5", "1,3,probe failed", "2,2,21.5", "3,1,21")
    upload, words = Uploaded(content), "'probe failed' in row 3"
    assert words in upload.guesses
    assert upload.load(target="x", features=["t"], kind="values")[1] == [[5], [3], [2], [1]]
    assert prepare(content, DECAY)[1].observations.values.tolist() == [5, 3, 2, 1]
    for roles in ({}, {"target": "x"}):
        with pytest.raises(FieldError, match=words):
            upload.info(**roles)
    for roles in ({}, {"time": "temperature"}, {"observe": ["x"], "inputs": ["temperature"]}):
        assert words in refusal(content, {"data": roles})


def test_a_subtotal_is_no_stray_note():
    with pytest.raises(DataError, match=r"'2023 Total' in row 4 .* option `skip`"):
        Uploaded(table("id,a,y", "1,1,2", "2,3,4", "2023 Total,4,6", "3,5,6"))


def test_a_likely_fill_value_is_pointed_out():
    assert "'-9999.0' in row 3" in Uploaded(table("a,y", "1,2", "-9999.0,4")).guesses
