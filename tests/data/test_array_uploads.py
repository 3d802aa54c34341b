import gzip
import itertools

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.data.arrays import DataError
from bnode.data.formats.arrays import keys
from bnode.spec.section import FieldError
from tests.data.idx_files import idx_bytes
from tests.data.uploading import Uploaded, hdf5, npz, saved, tarred

IMAGES = np.random.default_rng(0).integers(256, size=(12, 3, 7, 7), dtype=np.uint8)
LABELS = np.arange(12) % 3
NAMES = np.array(["pear", "Äpfel", "fig"])


def assert_holds(upload, inputs=IMAGES, labels=LABELS):
    found_inputs, found_labels = upload.load()
    assert isinstance(found_inputs, np.memmap)
    np.testing.assert_array_equal(np.asarray(found_inputs), inputs, strict=True)
    assert repr(found_labels) == repr(labels.tolist())


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(keys, "BLOCK_BYTES", 3000)


@pytest.mark.parametrize("write", [np.asarray, np.transpose], ids=["python", "julia"])
def test_colour_images_with_short_keys_need_no_options(write):
    images = np.random.default_rng(0).random((10, 80, 80, 3), np.float32)
    labels = np.arange(10)[:, None] % 2.0
    parts = {"tr_X": images[:7], "tr_Y": labels[:7], "va_X": images[7:], "va_Y": labels[7:]}
    upload = Uploaded(hdf5(**{key: write(values) for key, values in parts.items()}))
    assert_holds(upload, images.transpose(0, 3, 1, 2), np.arange(10) % 2)
    assert (upload.info().splits, upload.info().notes) == ({"train": 7, "validation": 3}, ())


def test_matlab_is_known_by_its_header_to_reverse_the_axes(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.update(XTrain=IMAGES.transpose(2, 3, 1, 0).T, YTrain=LABELS[None] + 1.0)
    assert_holds(Uploaded(b"MATLAB 7.3" + path.read_bytes()[10:]), labels=LABELS + 1)


@pytest.mark.parametrize(
    "names",
    ["x_train y_train", "images labels", "train/x train/y", "Xtr Ytr", "arr_0 arr_1", "data kind"],
)
@pytest.mark.parametrize("save", [npz, hdf5])
def test_arrays_are_found_by_their_usual_names(save, names):
    inputs, labels = names.split()
    upload = Uploaded(save(**{labels: LABELS, inputs: IMAGES}))
    assert_holds(upload)
    assert f"inputs={inputs}, labels={labels}" in upload.guesses


def test_other_names_are_given_as_options():
    content = npz(a=IMAGES, b=LABELS, c=IMAGES[:2], d=LABELS[:2], spare=LABELS)
    with pytest.raises(DataError, match=r"option `inputs`. There are: 'a' \[12, 3, 7, 7\]"):
        Uploaded(content)
    upload = Uploaded(content, inputs="a", labels="b", test_inputs="c", test_labels="d")
    assert upload.info().splits == {"train": 12, "test": 2}
    assert "not used: 'spare'" in upload.guesses


@settings(max_examples=40)
@given(
    st.sampled_from(list(itertools.permutations(range(4)))),
    st.sampled_from(["u1", ">i2", "<f4", ">f8"]),
    st.sampled_from("CF"),
    st.sampled_from([npz, hdf5]),
)
def test_any_stated_order_of_axes_gives_the_same_images(axes, dtype, order, save):
    images = IMAGES[:, :, :5]
    stored = np.array(images.transpose(axes), dtype, order=order)
    assert_holds(Uploaded(save(x=stored, y=LABELS), axes="".join("nchw"[a] for a in axes)), images)


def test_channels_may_be_absent_and_flat_rows_are_folded():
    assert_holds(Uploaded(npz(x=IMAGES[:, 0], y=LABELS)), IMAGES[:, :1])
    flat = npz(x=IMAGES.transpose(0, 2, 3, 1).reshape(12, -1), y=LABELS)
    assert Uploaded(flat).info().input_shape == (147,)
    assert_holds(Uploaded(flat, shape="7x7x3"))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (LABELS[:, None] + 1, LABELS + 1),
        (LABELS * 10 - 5.0, LABELS * 10 - 5),
        (LABELS == 1, LABELS == 1),
        (np.eye(3)[LABELS], LABELS),
        (np.eye(3, dtype=bool)[LABELS].T, LABELS),
        (NAMES[LABELS], NAMES[LABELS]),
        (np.char.encode(NAMES[LABELS]), NAMES[LABELS]),
    ],
    ids=["column from 1", "sparse", "boolean", "one-hot", "one-hot last", "text", "bytes"],
)
def test_labels_keep_the_users_names_sorted(stored, expected):
    upload = Uploaded(npz(x=IMAGES, y=stored))
    assert_holds(upload, labels=expected)
    assert list(upload.info().classes) == sorted(set(expected.tolist()))


def test_labels_are_classes_or_values_as_the_job_says():
    rows = IMAGES[:, 0, 0]
    doubtful = Uploaded(npz(x=rows, y=LABELS * 5))
    assert "likelihood: {type: gaussian}" in doubtful.info().notes[0]
    assert (doubtful.info("values").notes, doubtful.load("values")[1][1]) == ((), [5.0])
    assert "{type: categorical}" in Uploaded(npz(x=rows, y=np.arange(12) * 7)).info().notes[0]
    pairs = Uploaded(npz(x=rows, y=rows[:, :2] / 3))
    assert (pairs.info().classes, pairs.info().target_size) == (None, 2)
    for upload, kind in ((pairs, "classes"), (Uploaded(npz(x=rows, y=NAMES[LABELS])), "values")):
        with pytest.raises(FieldError) as caught:
            upload.info(kind)
        assert caught.value.key == "likelihood.type"


def test_idx_files_come_as_several_files_or_in_an_archive():
    files = {
        "train-images-idx3-ubyte.gz": gzip.compress(idx_bytes(IMAGES[:9, 0])),
        "train-labels-idx1-ubyte": idx_bytes(LABELS[:9]),
        "t10k-images.idx3-ubyte": idx_bytes(IMAGES[9:, 0]),
        "t10k-labels-idx1-ubyte.gz": idx_bytes(LABELS[9:]),
    }
    for upload in (Uploaded(files), Uploaded(tarred(files, "xz"))):
        assert_holds(upload, IMAGES[:, :1])
        assert upload.info().splits == {"train": 9, "test": 3}


def test_each_split_may_be_a_file_of_its_own():
    files = {
        "test.h5": hdf5(x=IMAGES[9:], y=LABELS[9:]),
        "train.h5": hdf5(x=IMAGES[:9], y=LABELS[:9]),
    }
    assert_holds(Uploaded(files))


def test_splits_on_different_scales_are_pointed_out():
    upload = Uploaded(npz(x_train=IMAGES / 255, y_train=LABELS, x_val=IMAGES, y_val=LABELS))
    assert "different scales" in upload.guesses


def spoilt(values, index, value):
    values = values.astype(float)
    values[index] = value
    return values


REFUSALS = {
    r"'x' holds NaN in example 9 .* at \[1, 2, 3\]": npz(
        x=spoilt(IMAGES, (9, 1, 2, 3), np.nan), y=LABELS
    ),
    r"'x' holds 1e\+300 in example 0": hdf5(x=spoilt(IMAGES, 0, 1e300), y=LABELS),
    "'y' holds inf in example 4": hdf5(x=IMAGES, y=spoilt(LABELS, 4, np.inf)),
    r"'y' \[11\] do not have the same number": npz(x=IMAGES, y=LABELS[1:]),
    "example 5 of 'y' .* exactly one 1": npz(x=IMAGES, y=spoilt(np.eye(3)[LABELS], 5, 0)),
    "are all 0": npz(x=IMAGES, y=LABELS * 0),
    "pickled Python objects": npz(x=IMAGES, y=LABELS.astype(object)),
    "is a pickle": b"\x80\x04K\x01.",
    "channels could be first or last": npz(x=np.zeros((12, 5, 6, 7)), y=LABELS),
    "`validation_labels`": npz(x_train=IMAGES, y_train=LABELS, x_val=IMAGES),
    "one IDX file": idx_bytes(LABELS),
    "a is cut short in row 11": {"a": idx_bytes(IMAGES)[:-1], "b": idx_bytes(LABELS)},
    "refers to another file": hdf5(x=h5py.ExternalLink("other.h5", "x"), y=LABELS),
    "-v7.3": b"MATLAB 5.0 MAT-file",
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_mistake_is_named(words):
    with pytest.raises(DataError, match=words):
        Uploaded(REFUSALS[words])


@pytest.mark.parametrize("how", ["external", "virtual", "vast"])
def test_hdf5_values_that_are_not_in_the_file_are_refused(tmp_path, how):
    (outside := tmp_path / "outside").write_bytes(bytes(12))

    def save(buffer):
        with h5py.File(buffer, "w") as file:
            file["y"] = LABELS
            if how == "external":
                file.create_dataset("x", (12,), "u1", external=[(outside, 0, 12)])
            elif how == "vast":
                file.create_dataset("x", (12, 10**6, 10**6), "u1", chunks=(1, 9, 9))
            else:
                layout = h5py.VirtualLayout((12,), "u1")
                layout[:] = h5py.VirtualSource(outside, "x", (12,))
                file.create_virtual_dataset("x", layout)

    with pytest.raises(DataError, match="over the limit" if how == "vast" else "another file"):
        Uploaded(saved(save))


@settings(max_examples=40)
@given(st.sampled_from([npz(x=IMAGES, y=LABELS), hdf5(x=IMAGES, y=LABELS)]), st.data())
def test_a_file_cut_short_anywhere_is_refused(content, data):
    with pytest.raises(DataError):
        Uploaded(content[: data.draw(st.integers(0, len(content) - 1))])


def test_an_option_of_another_format_is_refused():
    with pytest.raises(DataError, match="`decimal` does not apply to npy"):
        Uploaded(npz(x=IMAGES, y=LABELS), decimal=",")
