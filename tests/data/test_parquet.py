import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.client import ClientError
from bnode.client.frames import saved
from bnode.data.arrays import DataError
from tests.data.uploading import Uploaded, like, read

FRAME = pd.DataFrame(
    {
        "dose": [1.234, 2.5, np.nan, 1e-9],
        "count": pd.array([1, None, 3, 40], "Int64"),
        "ward": ["a", "b", None, "a"],
        "smokes": [True, False, True, True],
        "seen": pd.to_datetime(["2024-01-02", "2024-01-03 04:05:06"] * 2, format="ISO8601"),
        "y": [0.5, 1.5, 2.5, 3.5],
    }
)


def in_memory(data):
    with saved(data) as path:
        return Uploaded(path.read_bytes())


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.set_index("seen"),
        FRAME[::-1][1:],
        FRAME.set_axis(pd.RangeIndex(5, 13, 2, name="t")),
    ],
)
def test_a_file_is_read_as_the_same_frames_csv_is(frame):
    shown = frame.index.name is not None
    ours, text = Uploaded(frame.to_parquet()), Uploaded(frame.to_csv(index=shown).encode())
    assert ours.description.read_as == "parquet"
    assert list(ours.columns().items())[-len(text.columns()) :] == list(text.columns().items())
    assert ours.info().input_names == text.info().input_names
    assert in_memory(frame).columns() == text.columns()


@settings(max_examples=20)
@given(st.lists(st.floats(-1e38, 1e38), min_size=1, max_size=8))
def test_numbers_are_kept_to_the_last_bit(values):
    assert in_memory({"x": values, "y": np.arange(len(values))}).columns()["x"] == values


def test_no_row_is_taken_for_a_header_a_comment_or_a_total():
    frame = pd.DataFrame({0: ["# one", "mg", "Total"], 1: [0, 1, 2], 2: [Decimal("1.234")] * 3})
    assert in_memory(frame).columns() == {"0": [*frame[0]], "1": [0, 1, 2], "2": [1.234] * 3}


def test_categories_are_texts_even_if_they_are_numbers():
    frame = pd.DataFrame({"site": pd.Categorical([7, 8, 7]), "y": [0.5, 1.5, 2.5]})
    assert in_memory(frame).info().input_names == ("site=7", "site=8")


def test_a_model_predicts_from_one():
    found = read(
        {"new.parquet": FRAME[["ward", "smokes", "count", "dose"]][:2].to_parquet()},
        like(in_memory(FRAME)),
    )
    assert found.names == ["new.parquet:1", "new.parquet:2"]
    assert found.inputs["dose"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (FRAME.to_parquet()[:-20], "not a whole Parquet file"),
        (FRAME.assign(tags=[[1]] * 4).to_parquet(), "'tags' of upload holds list"),
        (FRAME[:0].to_parquet(), "no rows of data|not a whole|none of the formats"),
    ],
)
def test_a_file_that_holds_no_table_is_refused(content, words):
    with pytest.raises(DataError, match=words):
        Uploaded(content)


def test_the_same_data_has_the_same_name_and_other_data_another():
    def name(data):
        with saved(data) as path:
            return path.name

    x = np.arange(6.0).reshape(3, 2)
    assert name(FRAME) == name(FRAME.copy()) != name(FRAME[1:])
    assert name((x, [0, 1, 0])) == name((x.copy(), [0, 1, 0])) != name((x, [0, 1, 1]))


def test_a_frame_and_its_target_are_paired_by_place():
    target = pd.Series([4.5, 5.5, 6.5, 7.5], index=[9, 8, 7, 6], name="price")
    assert in_memory((FRAME[["dose", "ward"]], target)).columns()["price"] == [*target]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((FRAME, FRAME["y"]), "'y' is among the features"),
        ((FRAME, [1, 2]), "one value for each row"),
        (FRAME[["y", "y"]], "several columns named 'y'"),
        (np.zeros((3, 2)), "not a single ndarray"),
        (io.BytesIO(), "not a single BytesIO"),
    ],
)
def test_data_that_is_no_data_set_is_refused(data, words):
    with pytest.raises((ClientError, TypeError), match=words):
        in_memory(data)
