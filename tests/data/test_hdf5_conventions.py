"""What the attributes of MATLAB and NetCDF say that stored numbers mean."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.data.arrays import DataError
from bnode.data.prediction_inputs import ExpectedInputs
from tests.data.uploading import Uploaded, fault, read, saved

NAMES = ["cat", "émeu", "ox", "cat"]
FEATURES = np.arange(8.0).reshape(4, 2)


def written(fill, header=b""):
    def save(buffer):
        with h5py.File(buffer, "w", userblock_size=512) as file:
            fill(file)

    return header + saved(save)[len(header) :]


def netcdf(values, fillvalue=None, **attributes):
    def fill(file):
        file.create_dataset("x", data=values, fillvalue=fillvalue).attrs.update(attributes)
        file["y"] = np.arange(len(values)) / 4

    return written(fill)


def characters(file, key, rows):
    width = max(map(len, rows))
    file[key] = np.array([[ord(c) for c in row.ljust(width)] for row in rows], np.uint16).T
    file[key].attrs["MATLAB_class"] = np.bytes_("char")
    return file[key]


def cell_array(file, key, rows):
    references = [characters(file, f"#refs#/{i}", [row]).ref for i, row in enumerate(rows)]
    file.create_dataset(key, data=[references], dtype=h5py.ref_dtype)
    file[key].attrs["MATLAB_class"] = np.bytes_("cell")


def test_a_matlab_matrix_of_characters_holds_three_classes():
    _, labels = Uploaded(fault("char_labels.mat")).load()
    assert (set(labels), len(labels)) == ({"cat", "dog", "fox"}, 60)


@pytest.mark.parametrize(
    ("write", "rows", "expected"),
    [
        (characters, NAMES, NAMES),
        (characters, list("abba"), list("abba")),
        (characters, ["abba"], list("abba")),
        (cell_array, NAMES, NAMES),
    ],
    ids=["padded", "column", "row", "cells"],
)
def test_matlabs_texts_are_labels(write, rows, expected):
    def fill(file):
        file["X"] = FEATURES.T
        write(file, "labels", rows)

    inputs, labels = Uploaded(written(fill, b"MATLAB 7.3")).load()
    assert (inputs.tolist(), labels) == (FEATURES.tolist(), expected)


def test_netcdfs_characters_are_labels():
    def fill(file):
        file["x"], file["n"] = FEATURES, np.arange(4)
        file["y"] = np.array([name.encode() for name in NAMES]).view("S1").reshape(4, -1)
        file["y"].dims[0].attach_scale(file["n"])

    assert Uploaded(written(fill)).load()[1] == NAMES


def test_julias_own_files_have_their_images_turned_back():
    images = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 1, 5, 6)
    arrays = {"x": images.swapaxes(2, 3), "y": [0, 1, 0, 1]}
    content = written(lambda file: file.update(arrays), b"HDF5-based Julia Data Format")
    np.testing.assert_array_equal(Uploaded(content).load()[0], images)


def holding(value, dtype):
    values = FEATURES.astype(dtype)
    values[3, 1] = value
    return values


MISSING = {
    "the fault": fault("fill_value.nc"),
    "a double that marks floats": netcdf(holding(1e20, "f4"), missing_value=1e20),
    "several marks": netcdf(holding(-2, "i2"), missing_value=[-1, -2]),
    "packed": netcdf(holding(-32767, "i2"), _FillValue=np.int16(-32767), scale_factor=0.1),
    "unsigned": netcdf(holding(-1, "i1"), _FillValue=np.int8(-1), _Unsigned="true"),
    "never written": netcdf(holding(9.96921e36, "f4"), fillvalue=9.96921e36),
    "out of range": netcdf(holding(99, "f8"), valid_range=[0.0, 10.0]),
    "too low": netcdf(holding(-5, "f8"), valid_min=0.0),
}


@pytest.mark.parametrize("kind", MISSING)
def test_a_fill_value_is_missing_in_uploads_and_predictions(kind):
    words = r"'x' has a missing value in example 3 \(counting from 0\), at \[1\]"
    with pytest.raises(DataError, match=words):
        Uploaded(MISSING[kind])
    with pytest.raises(DataError, match=words):
        read(MISSING[kind], ExpectedInputs((3 if kind == "the fault" else 2,)))


@settings(max_examples=15)
@given(st.floats(1e-3, 10), st.floats(-1e9, 1e9))
def test_packed_values_are_unpacked_in_uploads_and_predictions(scale, offset):
    attributes = {"scale_factor": scale, "add_offset": offset, "_FillValue": np.int16(-1)}
    upload = Uploaded(content := netcdf(FEATURES.astype(">i2"), **attributes))
    wanted = ExpectedInputs((2,), float_type=upload.info().input_dtype)
    for values in (upload.load()[0], read(content, wanted).inputs):
        assert (values.astype(float) - offset) / scale == pytest.approx(FEATURES, abs=1e-3)
