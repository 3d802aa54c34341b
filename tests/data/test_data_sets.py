import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits

from bnode.data.arrays import DataError, hold_out, summarise
from bnode.data.builtin.mnist import FILES
from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.spec.dataset import Data
from tests.data.idx_files import idx_bytes, write_mnist

ALL_OF_MNIST = Data(dataset="mnist", validation=0)


@pytest.fixture(autouse=True)
def torchvision_datasets(monkeypatch):
    """Stands in for torchvision, so that no test can start a real download."""
    datasets = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=datasets))
    return datasets


def catalog(folder):
    return Catalog(folder, folder / "uploads")


def test_holding_out_keeps_each_class_in_proportion_and_every_example_once():
    everything, labels = np.arange(1000), np.repeat([0, 1, 2], [700, 250, 50])
    rest, held = hold_out(everything, labels, 100, seed=0)
    assert np.bincount(labels[held]).tolist() == [70, 25, 5]
    assert sorted([*rest, *held]) == list(range(1000))
    assert (hold_out(everything, labels, 100, seed=0)[1] == held).all()
    assert (hold_out(everything, labels, 100, seed=1)[1] != held).any()


@given(st.lists(st.integers(0, 4), min_size=2), st.data())
def test_any_classes_are_held_out_in_proportion_to_within_one_example(labels, data):
    labels, count = np.array(labels), data.draw(st.integers(1, len(labels) - 1))
    rest, held = hold_out(np.arange(len(labels)), labels, count, data.draw(st.integers(0, 99)))
    assert (len(set(held)), len(rest)) == (count, len(labels) - count)
    fair = np.bincount(labels, minlength=5) * count / len(labels)
    assert np.abs(np.bincount(labels[held], minlength=5) - fair).max() < 1


def test_digits_are_as_described_with_one_test_split_for_every_job(tmp_path):
    split, whole = (
        load_splits(Data(dataset="digits", validation=v), catalog(tmp_path)) for v in (0.1, 0)
    )
    assert whole.train.inputs.shape == (whole.info.splits["train"], *whole.info.input_shape)
    assert len(split.train.labels) + len(split.held_out["validation"].labels) == 1437
    assert list(whole.held_out) == ["test"]
    assert (split.held_out["test"].inputs == whole.held_out["test"].inputs).all()
    seen = {image.tobytes() for image in split.train.inputs}
    assert not any(i.tobytes() in seen for part in split.held_out.values() for i in part.inputs)


def test_scaling_is_learnt_on_the_training_split_or_not_at_all(tmp_path):
    splits = load_splits(Data(dataset="digits"), catalog(tmp_path))
    assert splits.scaling.mean == pytest.approx([splits.train.inputs.mean()])
    assert splits.scaling.deviation == pytest.approx([splits.train.inputs.std()])
    unscaled = load_splits(Data(dataset="digits", scale="none"), catalog(tmp_path)).scaling
    assert (unscaled.mean, unscaled.deviation) == ((0,), (1,))


def test_a_constant_channel_is_not_divided_by_zero():
    scaling, _ = summarise(np.array([[[7], [0]], [[7], [4]]]))
    assert (scaling.mean, scaling.deviation) == ((7, 2), (1, 2))


@pytest.mark.parametrize(
    ("dataset", "folder", "spell"),
    [
        ("mnist", "mnist", lambda name: f"{name}.gz"),
        ("mnist", "mnist", lambda name: name.replace("-idx", ".idx")),
        ("mnist", "MNIST/raw", str),
        ("fashion-mnist", "fashion-mnist", str),
        ("fashion-mnist", "FashionMNIST/raw", str),
        ("kmnist", "KMNIST/raw", str),
    ],
)
def test_idx_files_are_found_in_each_usual_layout(tmp_path, dataset, folder, spell):
    images, _, _, test_labels = write_mnist(tmp_path / folder, spell)
    splits = load_splits(Data(dataset=dataset, validation=0), catalog(tmp_path))
    assert (splits.info.input_shape, splits.info.splits["train"]) == ((1, 6, 5), 100)
    assert (splits.train.inputs[:, 0] == images).all()
    assert (splits.held_out["test"].labels == test_labels).all()


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        (FILES[1], np.zeros(99), "one label for each image"),
        (FILES[3], np.arange(20), "Entry 19 .* is 19"),
        (FILES[2], np.zeros((20, 5, 5)), "differ in size"),
    ],
)
def test_files_that_do_not_belong_together_are_named(tmp_path, name, values, words):
    write_mnist(tmp_path / "mnist")
    (tmp_path / "mnist" / name).write_bytes(idx_bytes(values))
    with pytest.raises(DataError, match=words) as caught:
        load_splits(ALL_OF_MNIST, catalog(tmp_path))
    assert name in str(caught.value)


def test_describing_missing_data_downloads_nothing(tmp_path):
    assert catalog(tmp_path).describe(ALL_OF_MNIST).splits["train"] == 60_000
    assert not list(tmp_path.iterdir())


def test_missing_data_is_downloaded_once(tmp_path, torchvision_datasets):
    def fetch(root, download):
        write_mnist(Path(root, "raw"))
        del torchvision_datasets.MNIST
        return SimpleNamespace(raw_folder=Path(root, "raw"))

    torchvision_datasets.MNIST = fetch
    for _ in range(2):
        assert len(load_splits(ALL_OF_MNIST, catalog(tmp_path)).train.labels) == 100
    assert [path.name for path in tmp_path.iterdir()] == ["MNIST"]


def test_a_failed_download_leaves_no_file_and_says_where_to_put_them(
    tmp_path, torchvision_datasets
):
    def fetch(root, download):
        Path(root, FILES[0]).write_bytes(b"\0\0")
        raise RuntimeError("no route")

    torchvision_datasets.MNIST = fetch
    with pytest.raises(DataError, match=r"no route.*BNODE_DATA_DIR"):
        load_splits(ALL_OF_MNIST, catalog(tmp_path))
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_the_real_mnist_has_its_published_counts_and_moments(test_data):
    splits = load_splits(Data(dataset="mnist"), catalog(test_data))
    assert splits.train.inputs.shape == (54_000, 1, 28, 28)
    test_counts = np.bincount(splits.held_out["test"].labels).tolist()
    assert test_counts == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    held = np.bincount(splits.held_out["validation"].labels)
    assert np.abs(held - (held + np.bincount(splits.train.labels)) / 10).max() < 1
    assert splits.scaling.mean[0] / 255 == pytest.approx(0.1307, abs=5e-4)
    assert splits.scaling.deviation[0] / 255 == pytest.approx(0.3081, abs=5e-4)


def test_the_digits_are_scikit_learns(tmp_path):
    (inputs, labels), _ = catalog(tmp_path).load(Data(dataset="digits"))
    theirs = load_digits()
    np.testing.assert_array_equal(labels, theirs.target)
    small = np.round(theirs.images * 255 / 16).astype(np.uint8)
    large = [Image.fromarray(each).resize((28, 28), Image.Resampling.BILINEAR) for each in small]
    np.testing.assert_array_equal(inputs[:, 0], large)
