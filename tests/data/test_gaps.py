"""Tables with missing cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.data.arrays import DataError
from bnode.data.splits import load_splits
from bnode.posterior.predict.network.inputs import prepare_inputs
from bnode.posterior.storage.manifest import Manifest
from bnode.spec.dataset import Data
from bnode.spec.section import FieldError
from tests.data.uploading import Uploaded, like, read

TABLE = b"dose,age,ward,y\n0.5,10,a,1.5\n1.5,NA,b,2.5\n2.5,30,,3.5\n3.5,900,a,\n4.5,20,b,5.5\n"
NAMES = ("dose", "age", "age=", "ward=a", "ward=b", "ward=")
FITTED = [
    [0.5, 10, 0, 1, 0, 0],
    [1.5, 20, 1, 0, 1, 0],
    [2.5, 30, 0, 0, 0, 1],
    [4.5, 20, 0, 0, 1, 0],
]


def splits_of(upload, **data):
    return load_splits(Data(dataset="mine", **{"validation": 0} | data), upload.catalog)


@pytest.fixture(scope="module")
def upload():
    return Uploaded(TABLE)


@pytest.fixture(scope="module")
def manifest(upload):
    splits = splits_of(upload)
    known = {"input_range": splits.input_range, "scaling": splits.scaling, "input_names": NAMES}
    return Manifest(chains=1, parameters={}, input_shape=(6,), classes=None, **known)


def test_features_are_filled_and_marked_and_rows_with_no_target_are_left_out(upload):
    splits = splits_of(upload)
    assert (splits.info.input_names, splits.info.splits) == (NAMES, {"train": 4})
    assert splits.train.inputs[:].tolist() == FITTED
    assert splits.train.labels[:, 0].tolist() == [1.5, 2.5, 3.5, 5.5]
    notes = " ".join(splits.info.notes)
    assert "Rows with no 'y' are left out: 1 of them, from row 5" in notes
    assert "1 of 'age', 1 of 'ward'" in notes


@given(st.integers(0, 50), st.sampled_from(["auto", "none"]))
def test_no_held_out_row_has_a_say_in_what_fills_a_gap(seed, scale):
    ages = np.where(np.arange(20) % 4, np.arange(20) ** 2 + 0.5, np.nan)
    frame = pd.DataFrame({"age": ages, "y": np.arange(20) + 0.5})
    upload = Uploaded(frame.to_csv(index=False).encode())
    splits = splits_of(upload, validation=0.4, split_seed=seed, scale=scale)
    fitted = splits.train.inputs[:]
    filling = fitted[fitted[:, 1] == 0, 0].mean() if scale == "auto" else 0
    assert splits.scaling.mean[0] == pytest.approx(filling)
    for inputs in (fitted, splits.held_out["validation"].inputs[:]):
        assert inputs[inputs[:, 1] == 1, 0] == pytest.approx(filling)


def test_a_split_with_no_labels_is_no_split_and_a_gap_is_no_class():
    files = {"train.csv": b"x,y\n0.5,a\n1.5,\n2.5,b\n", "test.csv": b"x,y\n3.5,\n"}
    splits = splits_of(Uploaded(files))
    assert (splits.info.classes, splits.held_out) == (("a", "b"), {})
    assert splits.train.labels.tolist() == [0, 1]


def test_a_row_must_have_its_group(upload):
    with pytest.raises(FieldError, match="'ward' has no value in row 4"):
        upload.info(group="ward")


COLUMNS = {"dose": [1.5, 2.5], "age": [None, 30], "ward": ["b", None]}


@pytest.mark.parametrize(
    "inputs",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).to_dict("records"),
        np.array([[1.5, np.nan, 0, 0, 1, 0], FITTED[2]], np.float32),
        b"dose,age,ward\n1.5,n/a,b\n2.5,30,\n",
    ],
)
def test_new_rows_are_treated_as_the_fitted_ones_were(upload, manifest, inputs):
    given = read(inputs, like(upload)).inputs if isinstance(inputs, bytes) else inputs
    assert prepare_inputs(given, manifest).inputs.tolist() == FITTED[1:3]
    assert not isinstance(inputs, np.ndarray) or np.isnan(inputs[0, 1])


def test_a_gap_is_refused_where_the_model_never_met_one(upload, manifest):
    with pytest.raises(DataError, match="NaN or infinity in 'dose'"):
        prepare_inputs(COLUMNS | {"dose": [None, 1]}, manifest)
    with pytest.raises(DataError, match="'dose' has no value in row 2"):
        read(b"dose,age,ward\n,1,b\n", like(upload))
