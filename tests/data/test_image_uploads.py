import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from bnode.data import files as data_files
from bnode.data.arrays import DataError
from bnode.data.formats import archives, image_pixels
from bnode.data.uploads.limits import LimitError
from tests.data.uploading import Uploaded, picture, tarred, zipped

COLOUR = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
PNG = picture(COLOUR)
PETS = {"pets/cat/1.png": PNG, "pets/dog/1.png": PNG}


def first_image(content, other=None, **options):
    entries = {"a/1.img": content, "b/1.img": other or content}
    return Uploaded(zipped(entries), **options).load()[0][0].transpose(1, 2, 0)


@pytest.mark.parametrize("pack", [zipped, tarred, lambda entries: tarred(entries, "bz2")])
def test_folders_are_classes_and_litter_is_left_out(pack):
    litter = ("__MACOSX/pets/cat/._1.png", "pets/.DS_Store", "pets/dog/Thumbs.db", "README.md")
    more = {"pets/007/more/A.JPG": picture(COLOUR, "JPEG"), "pets/é/2.PNG": PNG, "a.txt": b"hi"}
    upload = Uploaded(pack(PETS | more | dict.fromkeys(litter, b"\0\5")))
    inputs, labels = upload.load()
    assert labels == ["007", "cat", "dog", "é"]
    assert (inputs[1] == COLOUR.transpose(2, 0, 1)).all()
    assert all(name in upload.guesses for name in (*litter, "a.txt", "pets/007/more"))


@pytest.mark.parametrize("layout", ["{s}/{c}", "all/{s}_set/images/{c}", "{c}/{s}"])
def test_split_folders_are_splits(layout):
    places = [("Train", "cat"), ("Train", "dog"), ("val", "dog"), ("test", "cat"), ("test", "dog")]
    upload = Uploaded(zipped({layout.format(s=s, c=c) + "/1.png": PNG for s, c in places}))
    assert upload.info().splits == {"train": 2, "validation": 1, "test": 2}
    assert upload.load()[1] == [name for _, name in places]


def test_a_class_may_be_called_train():
    assert Uploaded(zipped({"car/1.png": PNG, "train/1.png": PNG})).load()[1] == ["car", "train"]


def test_several_archives_stand_for_folders():
    one = {"1.png": PNG}
    assert Uploaded({"a.zip": zipped(one), "b.tar.gz": tarred(one, "gz")}).load()[1] == ["a", "b"]
    assert list(Uploaded({"test.zip": zipped(PETS), "train.zip": zipped(PETS)}).info().splits) == [
        "train",
        "test",
    ]


def test_mixed_sizes_take_the_usual_one_or_the_given_one():
    content = zipped(PETS | {"pets/cat/2.png": picture(np.full((9, 9), 7, np.uint8))})
    upload = Uploaded(content)
    assert (upload.load()[0][1] == np.full((3, 4, 6), 7)).all()
    assert "height 4 and width 6" in upload.guesses
    assert Uploaded(content, shape=[1, 2, 3]).info().input_shape == (1, 2, 3)
    assert Uploaded(content, shape=5).info().input_shape == (3, 5, 5)


def test_transparency_is_laid_on_white():
    rgba = np.array([[[10, 20, 30, 255], [10, 20, 30, 0]]], np.uint8)
    assert first_image(picture(rgba)).tolist() == [[[10, 20, 30], [255, 255, 255]]]


def test_sixteen_bits_are_scaled_not_clipped():
    deep = picture(np.array([[0, 100, 32896, 65535]], np.uint16))
    assert first_image(deep).ravel().tolist() == pytest.approx([0, 100 / 257, 128, 255])
    mixed = first_image(deep, picture(np.zeros((1, 4, 3), np.uint8)))
    assert mixed[0, :, 2].tolist() == [0, 0, 128, 255]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
def test_exif_rotation_is_applied(kind):
    exif, upright = Image.Exif(), np.repeat([[0], [255]], 16, 0).repeat(8, 1).astype(np.uint8)
    exif[ExifTags.Base.Orientation] = 6
    found = first_image(picture(np.rot90(upright), kind, exif=exif))
    np.testing.assert_allclose(found[..., 0].astype(int), upright, atol=3)


REFUSALS = {
    "pets/cat/2.png is damaged or cut short": zipped(PETS | {"pets/cat/2.png": PNG[:60]}),
    "pets/cat/2.png is empty or damaged": zipped(PETS | {"pets/cat/2.png": b""}),
    "pets/1.png is not in one of several class folders": zipped(PETS | {"pets/1.png": PNG}),
    "cat/1.png is not in one of several": zipped({"cat/1.png": PNG}),
    "each image must be in train": zipped({f"{s}/a/1.png": PNG for s in ("train", "test", "x")}),
    "leads out of": zipped(PETS | {"../up.png": PNG}),
    "is a link": tarred(PETS | {"pets/cat/2.png": "../../elsewhere"}),
    "breaks off after pets/cat/1.png": tarred(PETS)[:1030],
    "no data files": zipped({}),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_mistake_is_named(words):
    with pytest.raises(DataError, match=words):
        Uploaded(REFUSALS[words])


@pytest.mark.parametrize(
    ("module", "limit", "pack"),
    [
        (archives, "ENTRIES", zipped),
        (archives, "ENTRIES", tarred),
        (data_files, "UNPACKED_BYTES", lambda entries: tarred(entries, "gz")),
        (data_files, "UNPACKED_BYTES", zipped),
        (image_pixels, "PIXELS", zipped),
    ],
)
def test_each_limit_is_kept(monkeypatch, module, limit, pack):
    monkeypatch.setattr(module, limit, dataclasses.replace(getattr(module, limit), most=1))
    with pytest.raises(LimitError, match="over the limit of 1 "):
        Uploaded(pack(PETS))


@settings(max_examples=150)
@given(st.sampled_from([zipped(PETS), tarred(PETS, "gz"), tarred(PETS)[:2600]]), st.data())
def test_a_changed_byte_gives_a_data_set_or_a_refusal(content, data):
    changed = bytearray(content)
    changed[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        upload = Uploaded(bytes(changed))
    except DataError:
        return
    assert upload.load()[0].shape == (2, 3, 4, 6)
