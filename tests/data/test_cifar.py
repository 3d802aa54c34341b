import hashlib

import numpy as np
import pytest

from bnode.data.arrays import DataError
from bnode.data.builtin.cifar import FILES, FOLDER, Cifar10
from tests.data.uploading import tarred

PIXELS = np.random.default_rng(0).integers(256, size=3072, dtype=np.uint8)
BATCHES = {f"{FOLDER}/{name}": (bytes([n]) + PIXELS.tobytes()) * 2 for n, name in enumerate(FILES)}


@pytest.fixture
def published(tmp_path):
    """Stands in for the download's address."""
    (path := tmp_path / "published").write_bytes(tarred(BATCHES, "gz"))
    return path


def cifar(published):
    return Cifar10(published.as_uri(), hashlib.md5(published.read_bytes()).hexdigest())


def test_it_is_downloaded_once_and_only_when_loaded(tmp_path, published):
    dataset, root = cifar(published), tmp_path / "data"
    assert dataset.describe(root).splits == {"train": 50_000, "test": 10_000}
    assert not root.exists()
    dataset.load(root)
    published.unlink()
    (inputs, labels), splits = dataset.load(root)
    assert dataset.describe(root).splits == {"train": 10, "test": 2}
    assert labels[splits["test"]].tolist() == [5, 5]
    assert inputs[3, 1, 2, 4] == PIXELS[1024 + 2 * 32 + 4]


def test_a_wrong_download_leaves_no_file(tmp_path, published):
    with pytest.raises(DataError, match=r"checksum.*BNODE_DATA_DIR"):
        Cifar10(published.as_uri()).load(tmp_path / "data")
    assert not any(path.is_file() for path in (tmp_path / "data").rglob("*"))


@pytest.mark.parametrize(
    ("content", "words"), [(bytes(4000), "cut short in record 1"), (b"\x0a" * 3073, "label 10")]
)
def test_a_damaged_batch_is_named(tmp_path, published, content, words):
    cifar(published).load(tmp_path)
    (tmp_path / FOLDER / FILES[2]).write_bytes(content)
    with pytest.raises(DataError, match=f"{FILES[2]}.*{words}"):
        cifar(published).load(tmp_path)
