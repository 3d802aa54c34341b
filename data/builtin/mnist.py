"""MNIST and the data sets that share its files' names and format."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bnode.data.arrays import DataError, Examples, Loaded
from bnode.data.idx import read_idx, read_idx_shape
from bnode.spec.dataset import DatasetInfo

CLASSES = tuple(range(10))
PUBLISHED = DatasetInfo(
    input_shape=(1, 28, 28), classes=CLASSES, splits={"train": 60_000, "test": 10_000}
)
FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclass(frozen=True)
class MnistLike:
    name: str
    torchvision_name: str

    def describe(self, root: Path) -> DatasetInfo:
        paths = self._find(root)
        if paths is None:
            return PUBLISHED
        count, *sides = _checked_shape(*paths[:2])
        test_count, *test_sides = _checked_shape(*paths[2:])
        if test_sides != sides:
            raise DataError(f"The images in {paths[2]} and {paths[0]} differ in size: replace one.")
        splits = {"train": count, "test": test_count}
        return DatasetInfo(input_shape=(1, *sides), classes=CLASSES, splits=splits)

    def load(self, root: Path) -> Loaded:
        """The training and test examples, downloaded first if they are not in `root`."""
        paths = self._find(root) or self._download(root)
        return Loaded.joining(train=_read(*paths[:2]), test=_read(*paths[2:]))

    def _find(self, root: Path) -> list[Path] | None:
        for folder in (root / self.name, root / self.torchvision_name / "raw"):
            found = [path for name in FILES if (path := _find_file(folder, name))]
            if len(found) == len(FILES):
                return found
        return None

    def _download(self, root: Path) -> list[Path]:
        from torchvision import datasets  # Not at the top: the API process must not load torch.

        folder = root / self.torchvision_name / "raw"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Moved into place when whole, so that a download cut short leaves no torn file.
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                fetched = getattr(datasets, self.torchvision_name)(scratch, download=True)
                return [Path(fetched.raw_folder, name).replace(folder / name) for name in FILES]
        except (OSError, RuntimeError) as error:
            raise DataError(
                f"{self.name} is not in {root} and could not be downloaded there "
                f"({' '.join(str(error).split())}). Put {', '.join(FILES)}, plain or gzipped, in "
                f"{root / self.name}, or start the server with BNODE_DATA_DIR set to the folder "
                f"that holds {self.name}/."
            ) from None


def _find_file(folder: Path, name: str) -> Path | None:
    # Some unpackers restore the name stored in the archive, which has a dot before "idx".
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((path for spelling in spellings if (path := folder / spelling).is_file()), None)


def _checked_shape(images: Path, labels: Path) -> tuple[int, ...]:
    shape, label_shape = read_idx_shape(images), read_idx_shape(labels)
    if len(shape) != 3 or 0 in shape or label_shape != shape[:1]:
        raise DataError(
            f"{images} has shape {list(shape)} and {labels} has shape {list(label_shape)}, but "
            "there must be one label for each image: replace them with a matching pair."
        )
    return shape


def _read(images: Path, labels: Path) -> Examples:
    _checked_shape(images, labels)
    values = read_idx(labels)
    if (worst := values.max()) >= len(CLASSES):
        raise DataError(
            f"Entry {values.argmax()} of {labels} is {worst}, but labels run from 0 to 9: "
            "replace the file."
        )
    return Examples(read_idx(images)[:, None], values.astype(np.int64))
