import csv
import gzip
import io
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.data.arrays import DataError
from bnode.data.formats.tables import storing
from bnode.spec.section import FieldError
from tests.data.uploading import Uploaded, xlsx

CLEAN = "length,mass,kind\n5.1,1200,Zürich\n-0.25,87,New York\n6.125,45000,Zürich\n"
COLUMNS = {
    "length": [5.1, -0.25, 6.125],
    "mass": [1200, 87, 45000],
    "kind": ["Zürich", "New York", "Zürich"],
}
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]

SAVINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace("New York", '"New York"').replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN.replace("1200", "1.200").replace("45000", "45.000"),
    "thousands": CLEAN.replace("1200", '"1,200"').replace("45000", "45 000"),
    "currency and minus": CLEAN.replace("87", "$87").replace("-", "−"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "unmarked utf-16": CLEAN.encode("utf-16-be"),
    "excel's hint": f"sep=;\n{GERMAN}",
    "titles": f"Survey of 2024,,\nBy,Ada\n\n{CLEAN}",
    "title with a number": f"Rows,3\n{CLEAN}",
    "comments": f"# One, two, three\n{HEADER}\n# Checked\n{BODY}",
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "blank columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "units": f"{HEADER}\n(cm),[g],\n{BODY}",
    "total and note": f"{CLEAN}Total,46287,\n\nSource: our own survey\n",
    "repeated header": CLEAN.replace("-0.25", f"{HEADER}\n-0.25"),
    "gzipped": gzip.compress(CLEAN.encode()),
    "xlsx": xlsx(Notes=[["See the next sheet"]], Data=[["Survey"], [], *ROWS]),
}


def read(content, **options):
    return Uploaded(content.encode() if isinstance(content, str) else content, **options)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(storing, "BLOCK_CELLS", 1)


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_table_reads_the_same_however_it_was_saved(saving):
    assert read(SAVINGS[saving]).columns() == COLUMNS


@pytest.mark.parametrize(
    ("content", "words", "options", "expected"),
    [
        ("a;b\n1.234;x\n2;y", "'1.234' in row 2 .* `decimal`", {"decimal": ","}, [1234, 2]),
        ('a,b\n"1,234",x\n2,y', "'1,234' in row 2 .* `decimal`", {"decimal": ","}, [1.234, 2]),
        ("a,b\n1,x\n2,x\nlost,y", "'lost' in row 4", {"missing": "lost"}, [1, 2, None]),
        ("a,b\n1,x\n2,x\n3+,y", r"types\.a=text", {"types": {"a": "text"}}, ["1", "2", "3+"]),
        ("a,b\n1,x\n2\n3,y", "Row 3 .* 1 cells", {"skip": 3}, [1, 3]),
        ("u,v\na,b\n1,x\n2,y", "'a' in row 2 .* `header`", {"header": 2}, [1, 2]),
        ("a,b\n01/02/1970,x\n", "`dates`", {"dates": "month_first"}, [86400]),
        (
            "a,b\nあ,x\n、,y".encode("sjis"),
            "Row 3 .* `encoding`",
            {"encoding": "sjis"},
            ["あ", "、"],
        ),
        (xlsx(A=ROWS, B=[["a", "b"], [1, 2]]), "`sheet`", {"sheet": "B"}, [1]),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_doubt_is_named_with_the_option_that_settles_it(content, words, options, expected):
    with pytest.raises(DataError, match=words):
        read(content)
    assert read(content, **options).columns()["a"] == expected


REFUSALS = {
    "Row 2 .* has a quote": 'a,b\n1,"x\n2,y\n',
    "Row 3 .* has 3 cells": "a,b\n1,x\n2,y,z\n3,x\n",
    "Row 2 .* has 3 cells": "a,b\n5,1,x\n4,9,y\n",
    "mixes notations": "a;b\n1.5;x\n2,5;y\n",
    "'5.1 cm' in row 2": "a,b\n5.1 cm,x\n2.5 cm,y\n",
    "'inf' in row 4": "a,b\n1,x\n2,y\ninf,y\n",
    "Row 4 .* NUL": CLEAN.replace("45000", "45\0"),
    "no rows of data": HEADER,
    "one column": "a\n1\n2\n",
    "web page": "<!DOCTYPE html>",
    "damaged or cut short": xlsx(A=ROWS)[:-50],
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_mistake_is_named(words):
    with pytest.raises(DataError, match=words):
        read(REFUSALS[words])


def test_a_stray_text_in_the_first_row_makes_no_header():
    with pytest.raises(FieldError, match="'lost' in row 1"):
        read("1,lost,x\n2,3,x\n4,5,y\n").info()


def test_text_stays_text():
    upload = read("zip,land,grade\n01067,NA,A\n10115,None,a.\n99999,#1,average\n1,x,average\n")
    assert upload.columns() == {
        "zip": ["01067", "10115", "99999", "1"],
        "land": ["NA", "None", "#1", "x"],
        "grade": ["A", "a.", "average", "average"],
    }
    assert all(words in upload.guesses for words in ("types.zip=number", "'NA'", "'A', 'a.'"))


def test_a_last_text_that_may_be_cut_short_is_pointed_out():
    assert "ends in 'Zü'" in read(CLEAN[:-5]).guesses


def test_a_sheets_own_numbers_mix_with_typed_ones():
    upload = read(xlsx(A=[["a", "b"], [1.234, "x"], ["2,5", "y"]]), decimal=",")
    assert upload.columns()["a"] == [1.234, 2.5]


@pytest.mark.parametrize("header", [",a,b", "a,b"])
def test_a_header_with_no_name_for_row_names_outranks_a_fuller_row(header):
    assert read(f"{header}\nr1,NA,x\nr2,1,y\nr3,2,z\n").columns()["a"] == [None, 1, 2]


def test_a_class_called_average_is_not_a_footer():
    assert read("k,a\ngood,1\naverage,2\naverage,3\n").columns()["a"] == [1, 2, 3]


def test_a_header_may_be_absent_or_made_of_numbers():
    assert read(BODY).columns()["column_1"] == COLUMNS["length"]
    assert read("red,u\nred,v\nblue,u\n").columns()["column_2"] == ["u", "v", "u"]
    assert read("0,1\n0.5,7\n0.2,3\n").columns() == {"0": [0.5, 0.2], "1": [7, 3]}
    assert list(read("label,400,450\nx,1,2\ny,3,4\n").columns()) == ["label", "400", "450"]


@pytest.mark.parametrize(
    "cell",
    [
        "1978-01-22",
        "22.1.1978",
        "1/22/78",
        "22 Jan 1978",
        "January 22, 1978",
        "1978-01-22T01:00+01",
    ],
)
def test_dates_are_stored_as_seconds(cell):
    seconds = datetime(1978, 1, 22, tzinfo=UTC).timestamp()
    assert read(f"a;b\n{cell};1\n{cell};2\n").columns()["a"] == [seconds] * 2


def test_tables_named_for_splits_are_splits():
    files = {
        "b_test.csv": CLEAN.encode(),
        "b_train.csv": (GERMAN + "1;2;x").replace(",", ".").encode(),
    }
    assert Uploaded(files).info().splits == {"train": 4, "test": 3}


NUMBERS = st.floats(-1e30, 1e30)
WORDS = st.text(st.sampled_from("xyzé ,;|\"'\n"), max_size=6).map(lambda text: f"x{text}z")


@settings(max_examples=60)
@given(
    st.lists(st.tuples(NUMBERS, NUMBERS, WORDS), min_size=1, max_size=40),
    st.sampled_from([",.", "\t.", "|.", ";.", ";,", ",,"]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_any_table_that_the_csv_module_writes_reads_back(rows, marks, encoding):
    rows, (separator, decimal) = [(0.5, 0.25, "w"), *rows], marks
    writer = csv.writer(buffer := io.StringIO(), delimiter=separator)
    writer.writerow("abc")
    writer.writerows([*(repr(n).replace(".", decimal) for n in row[:2]), row[2]] for row in rows)
    found = read(buffer.getvalue().encode(encoding)).columns()
    assert list(zip(found["a"], found["b"], found["c"], strict=True)) == rows


@settings(max_examples=300)
@given(st.text(st.sampled_from('01,,;.\n\n\t "#a-%'), max_size=30), st.sampled_from([None, 0, 2]))
def test_any_text_gives_a_table_or_a_refusal(text, header):
    try:
        upload = read(text, header=header)
    except DataError:
        return
    assert len(upload.columns()) >= 2
