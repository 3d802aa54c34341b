"""Files to predict from come out as an upload of them would."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from bnode.data.arrays import DataError
from bnode.data.prediction_inputs import ExpectedInputs, Precedent
from bnode.data.uploads.options import Options
from tests.data.uploading import Uploaded, hdf5, like, npz, picture, read, saved, xlsx, zipped

TABLE = ExpectedInputs((3,), ("share", "code=007", "code=NA"))
IMAGES = ExpectedInputs((1, 4, 6))
RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(5, 4, 6), dtype=np.uint8)


@pytest.mark.parametrize("shape", [[1, 8, 6], [3, 5, 7]])
def test_images_are_turned_converted_and_stretched_as_the_uploads_were(shape):
    (exif := Image.Exif())[274] = 6
    colour = RANDOM.integers(256, size=(20, 12, 4), dtype=np.uint8)
    files = {
        "a/1.jpg": picture(colour[..., :3], "JPEG", exif=exif),
        "a/2.png": picture(colour),
        "b/3.png": picture(RANDOM.integers(65536, size=(9, 9), dtype=np.uint16)),
        "b/4.bmp": picture(GREY[0], "BMP"),
    }
    upload = Uploaded(zipped(files), shape=shape)
    found = read(dict(reversed(files.items())), like(upload))
    np.testing.assert_array_equal(found.inputs[::-1], upload.load()[0])
    assert found.names[::-1] == list(files)


@pytest.mark.parametrize(
    ("stored", "options"),
    [(GREY, {}), (GREY.T, {}), (GREY.reshape(5, 24), {"shape": "4x6"}), (GREY, {"axes": "nwh"})],
)
def test_an_array_is_laid_out_as_the_upload_was(stored, options):
    upload = Uploaded(hdf5(x=stored, y=np.arange(5) % 2), **options)
    for file in (hdf5(x=stored), npz(x=stored, y=np.ones(5)), saved(lambda f: np.save(f, stored))):
        np.testing.assert_array_equal(read(file, like(upload)).inputs, upload.load()[0])


def test_one_of_several_arrays_is_named_by_an_option():
    file = npz(x_train=GREY, x_test=GREY[:2])
    with pytest.raises(DataError, match="option `inputs`"):
        read(file, IMAGES)
    assert len(read(file, IMAGES, inputs="x_test").inputs) == 2


@pytest.mark.parametrize(
    "file",
    [
        b"share,code\n39%,007\n",
        b"My title\n\nid;code;share\n1;007;0,39\n",
        gzip.compress("code\tshare\r\n007\t.39".encode("utf-16")),
        b"0.39,007\n",
        b"SHARE,Code\n0.39,007\n",
        xlsx(new=[["share", "code"], [0.39, "007"]]),
    ],
    ids=range(6),
)
def test_a_single_row_is_read_with_its_text_left_as_text(file):
    columns = read(file, TABLE).inputs
    assert (columns["share"].item(), columns["code"].item()) == (pytest.approx(0.39), "007")


@settings(max_examples=20)
@given(st.lists(st.integers(-(10**7), 10**7), min_size=3, max_size=6))
def test_any_row_of_a_table_with_decimal_commas_means_alone_what_it_meant_there(thousandths):
    cells = ["1,5", *(f"{value / 1000:.3f}".replace(".", ",") for value in thousandths)]
    upload = Uploaded(("x;y\n" + "".join(f"{c};{i}\n" for i, c in enumerate(cells))).encode())
    alone = [read(f"x\n{cell}\n".encode(), like(upload)).inputs["x"].item() for cell in cells]
    assert alone == pytest.approx(upload.columns()["x"])


def test_a_text_is_known_with_another_kind_of_space():
    wanted = ExpectedInputs((2,), ("x", "town=New York"))
    assert read("x,town\n1,New\u00a0York\n".encode(), wanted).inputs["town"] == "New York"


def test_a_file_that_shows_its_own_decimal_mark_is_believed():
    wanted = ExpectedInputs((2,), ("a", "b"), Precedent(Options(decimal=",")))
    assert read(b"a,b\n1.5,1.250\n", wanted).inputs["b"] == 1.25


@pytest.mark.parametrize(
    ("files", "wanted", "words"),
    [
        (b"shares,code\n1,NA\n", TABLE, "lacks the column 'share'. Did you mean 'shares'"),
        (b"share,code\n1,NA\nn/a,NA\n", TABLE, "no value in row 3"),
        (b"share,code\n1,NA\nlots,NA\n", TABLE, "'lots' in row 3"),
        (b'share,code\n"1,500",NA\n', TABLE, "option `decimal`"),
        (b"share,code\n1,NA\n1,7\n", TABLE, "'7' in row 3"),
        (b"share,code\n", TABLE, "no rows"),
        (b"share,code\n1,NA\n", IMAGES, "not trained on one"),
        (picture(GREY[0]), TABLE, "is an image"),
        (picture(GREY[0])[:50], IMAGES, "damaged"),
        ({"1.png": picture(GREY[0]), "2.jpg": b""}, IMAGES, r"2\.jpg is damaged"),
        (npz(x=GREY[:, :3]), IMAGES, r"\[examples, 1, 4, 6\]"),
        (npz(x=GREY * np.nan), IMAGES, "NaN in example 0"),
        (npz(x=np.array([None])), IMAGES, "pickled"),
    ],
    ids=range(13),
)
def test_an_unusable_file_is_refused_with_the_cause(files, wanted, words):
    with pytest.raises(DataError, match=words):
        read(files, wanted)
