"""The data sets that a job can name."""

from pathlib import Path
from typing import Protocol

from bnode.data.arrays import DataError, Examples
from bnode.data.digits import Digits
from bnode.data.mnist import MnistLike
from bnode.spec.dataset import DatasetInfo


class Source(Protocol):
    def describe(self, root: Path) -> DatasetInfo:
        """Quick, and without downloading."""
        ...

    def load(self, root: Path) -> tuple[Examples, Examples]:
        """The examples for training and validation, and those for testing."""
        ...


SOURCES: dict[str, Source] = {
    "digits": Digits(),
    "mnist": MnistLike("mnist", "MNIST"),
    "fashion-mnist": MnistLike("fashion-mnist", "FashionMNIST"),
}


def describe(name: str, root: Path) -> DatasetInfo:
    if name not in SOURCES:
        raise DataError(f"Unknown data set {name!r:.60}: choose from {', '.join(SOURCES)}.")
    return SOURCES[name].describe(root)
