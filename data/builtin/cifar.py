"""CIFAR-10 (Krizhevsky, 2009), from its binary version. The Python version is a pickle."""

import hashlib
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from bnode.data.arrays import DataError, Examples, Loaded
from bnode.spec.dataset import DatasetInfo

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
SHAPE = (3, 32, 32)
RECORD = np.dtype([("label", np.uint8), ("pixels", np.uint8, SHAPE)])
FOLDER = "cifar-10-batches-bin"
TRAIN_FILES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
FILES = (*TRAIN_FILES, "test_batch.bin")
RECORDS_PER_FILE = 10_000


@dataclass(frozen=True)
class Cifar10:
    url: str = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    md5: str = "c32a1d4ab5d03f1284b67883e8d87530"

    def describe(self, root: Path) -> DatasetInfo:
        paths = _find(root)
        *train, test = map(_count, paths) if paths else [RECORDS_PER_FILE] * len(FILES)
        splits = {"train": sum(train), "test": test}
        return DatasetInfo(input_shape=SHAPE, classes=CLASSES, splits=splits)

    def load(self, root: Path) -> Loaded:
        """The training and test examples, downloaded first if they are not in `root`."""
        *train, test = _find(root) or self._download(root)
        return Loaded.joining(train=_read(train), test=_read([test]))

    def _download(self, root: Path) -> list[Path]:
        try:
            (root / FOLDER).mkdir(parents=True, exist_ok=True)
            # Moved into place when whole, so that a download cut short leaves no torn file.
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                self._fetch(packed := Path(scratch, "archive"))
                with tarfile.open(packed) as archive:
                    for member in archive:
                        name, stream = Path(member.name).name, archive.extractfile(member)
                        if stream and name in FILES:
                            with Path(scratch, name).open("wb") as file:
                                shutil.copyfileobj(stream, file)
                return [Path(scratch, name).replace(root / FOLDER / name) for name in FILES]
        except (OSError, ValueError, HTTPException) as error:
            raise DataError(
                f"cifar-10 is not in {root} and could not be downloaded there "
                f"({' '.join(str(error).split())}). Unpack {self.url} there, or start the server "
                f"with BNODE_DATA_DIR set to the folder that holds {FOLDER}/."
            ) from None

    def _fetch(self, path: Path) -> None:
        with urlopen(self.url, timeout=60) as response, path.open("w+b") as file:
            shutil.copyfileobj(response, file)
            file.seek(0)
            digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if digest.hexdigest() != self.md5:
            raise ValueError("its checksum is not the published one")


def _find(root: Path) -> list[Path] | None:
    for folder in (root / FOLDER, root / "cifar-10", root / "cifar-10" / FOLDER):
        if all((folder / name).is_file() for name in FILES):
            return [folder / name for name in FILES]
    return None


def _count(path: Path) -> int:
    count, rest = divmod(path.stat().st_size, RECORD.itemsize)
    if rest or not count:
        raise DataError(
            f"{path} is cut short in record {count}: replace it, or delete it to download it."
        )
    return count


def _read(paths: list[Path]) -> Examples:
    parts = [np.fromfile(path, RECORD, _count(path)) for path in paths]
    for path, part in zip(paths, parts, strict=True):
        if (worst := part["label"].max()) >= len(CLASSES):
            raise DataError(
                f"Record {part['label'].argmax()} of {path} has the label {worst}, but labels run "
                "from 0 to 9: replace the file."
            )
    records = np.concatenate(parts)
    return Examples(records["pixels"], records["label"].astype(np.int64))
