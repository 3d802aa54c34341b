"""MNIST, the data sets that share its IDX files, and scikit-learn's digits as its stand-in."""

import gzip
import math
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError, Examples, Loaded, hold_out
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
GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTE_MAGIC = b"\x00\x00\x08"
CHUNK_BYTES = 1 << 20
DIGITS, TEST_DIGITS, DARKEST_DIGIT = 1797, 360, 16
DIGITS_FILE = "sklearn/datasets/data/digits.csv.gz"


class Digits:
    """Alpaydin and Kaynak's 8 × 8 digits at MNIST's size and range, with a fixed test split."""

    def describe(self, root: Path) -> DatasetInfo:
        splits = {"train": DIGITS - TEST_DIGITS, "test": TEST_DIGITS}
        return PUBLISHED.model_copy(update={"splits": splits})

    def load(self, root: Path) -> Loaded:
        from PIL import Image  # Not at the top, as the API process only describes.

        # Read in place, since importing scikit-learn would put off the job by a second.
        path = metadata.distribution("scikit-learn").locate_file(DIGITS_FILE)
        table = np.loadtxt(str(path), delimiter=",")
        images = np.round(table[:, :-1] * 255 / DARKEST_DIGIT).astype(np.uint8)
        for _ in range(2):  # The rows of all images as one picture, and then their columns.
            rows = Image.fromarray(images.reshape(-1, 8))
            wide = np.asarray(rows.resize((28, rows.height), Image.Resampling.BILINEAR))
            images = wide.reshape(DIGITS, -1, 28).transpose(0, 2, 1).copy()
        examples = Examples(images[:, None], table[:, -1].astype(np.int64))
        train, test = hold_out(np.arange(DIGITS), examples.labels, TEST_DIGITS, seed=0)
        return Loaded(examples, {"train": train, "test": test})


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


def read_idx_shape(path: Path) -> tuple[int, ...]:
    with _opened(path) as file:
        return _read_header(file)


def read_idx(path: Path) -> NDArray[np.uint8]:
    with _opened(path) as file:
        shape = _read_header(file)
        size, values = math.prod(shape), bytearray()
        # In chunks, so that memory follows what the file holds and not what its header claims.
        while len(values) <= size and (chunk := file.read(CHUNK_BYTES)):
            values += chunk
        if len(values) != size:
            found = "more" if len(values) > size else f"only {len(values)}"
            raise ValueError(f"its header promises {size} values and it holds {found}")
        return np.frombuffer(values, dtype=np.uint8).reshape(shape)


def _read_header(file: BufferedIOBase) -> tuple[int, ...]:
    start = file.read(4)
    if len(start) < 4 or start[:3] != UNSIGNED_BYTE_MAGIC or start[3] == 0:
        raise ValueError("it does not start like an IDX file of bytes")
    sizes = file.read(4 * start[3])
    if len(sizes) < 4 * start[3]:
        raise ValueError("it ends within its header")
    return struct.unpack(f">{start[3]}I", sizes)


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    """Opens a plain or gzipped file, told by content: browsers unpack a file and keep its name."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(
            f"Cannot read {path}: {error}. Replace the file, or delete it to have it downloaded."
        ) from None
