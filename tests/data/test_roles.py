import numpy as np
import pytest

from bnode.data.splits import load_splits
from bnode.spec.dataset import Data
from bnode.spec.section import FieldError
from tests.data.uploading import Uploaded

ROWS = [
    f"r{i},{900 + i},2024-01-{i + 1:02},{i / 4},{'ba'[i % 2]},{'NA' if i == 5 else i * i},{i % 3}"
    for i in range(12)
]


@pytest.fixture(scope="module")
def table():
    return Uploaded("\n".join([",patient_id,seen,dose,ward,age,Label", *ROWS]).encode())


def test_text_is_one_hot_and_features_come_in_the_order_asked_for(table):
    inputs, labels = table.load(features=["ward", "dose"])
    assert table.info(features=["ward", "dose"]).input_names == ("ward=b", "ward=a", "dose")
    assert (type(inputs), inputs.dtype) == (np.memmap, np.float32)
    assert (inputs[:2].tolist(), labels[:4]) == ([[1, 0, 0], [0, 1, 0.25]], [0, 1, 2, 0])


@pytest.mark.parametrize("header", [",date,dose,out", "date,dose,out", "n,date,dose,out"])
def test_row_names_and_dates_are_left_out_with_a_note(header):
    rows = [f"{i + 1},{45000 + i},{i / 4},{i / 8}" for i in range(6)]
    info = Uploaded("\n".join([header, *rows]).encode()).info()
    assert (info.input_names, info.target, info.classes) == (("dose",), "out", None)
    assert "the last column" in info.notes[0]
    assert "(row names or ids), 'date' (dates)" in info.notes[1]


@pytest.mark.parametrize(
    ("roles", "key", "words"),
    [
        ({"target": "label"}, "data.target", "Did you mean 'Label'"),
        ({"features": ["dose", "Label"]}, "data.features", "is the target"),
        ({"features": ["dose", "dose"]}, "data.features", "list it once"),
        ({"features": ["seen"]}, "data.features", "holds dates"),
    ],
)
def test_a_wrong_role_is_named_by_its_key(table, roles, key, words):
    with pytest.raises(FieldError, match=words) as caught:
        table.info(**roles)
    assert caught.value.key == key


@pytest.mark.parametrize(
    ("numbers", "left_out"),
    [
        ([*range(140, 120, -1), *range(101, 118)], True),
        (range(0, 400, 10), False),
        ([*range(30)] * 2, False),
    ],
    ids=["serial", "sparse", "repeating"],
)
def test_serial_numbers_are_no_feature_even_if_shuffled_or_with_gaps(numbers, left_out):
    rows = [f"{number},{number % 7 / 4},{number / 8}" for number in numbers]
    info = Uploaded("\n".join(["Sample,dose,y", *rows]).encode()).info()
    assert ("Sample" not in info.input_names) == left_out


def test_a_regression_is_split_and_scaled(table):
    data = Data(dataset="mine", target="dose", features=["patient_id"], validation=0.25)
    splits = load_splits(data, table.catalog)
    assert splits.train.labels.shape == (9, 1)
    assert splits.target_scaling.mean == pytest.approx([splits.train.labels.mean()])
    assert (splits.train.inputs[:] == 900 + 4 * splits.train.labels).all()
