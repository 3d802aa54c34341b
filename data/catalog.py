"""The data sets that a job can name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bnode.data.arrays import DataError, Loaded
from bnode.data.digits import Digits
from bnode.data.mnist import MnistLike
from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.section import FieldError


class BuiltIn(Protocol):
    def describe(self, root: Path) -> DatasetInfo:
        """Quick, and without downloading."""
        ...

    def load(self, root: Path) -> Loaded: ...


BUILT_IN: dict[str, BuiltIn] = {
    "digits": Digits(),
    "mnist": MnistLike("mnist", "MNIST"),
    "fashion-mnist": MnistLike("fashion-mnist", "FashionMNIST"),
}


@dataclass(frozen=True)
class Catalog:
    built_in_folder: Path
    uploads_folder: Path

    def describe(self, data: Data, kind: TargetKind = "auto") -> DatasetInfo:
        """Raises a FieldError for the key of the job that is at fault, or else a DataError."""
        return self._built_in(data, kind).describe(self.built_in_folder)

    def load(self, data: Data, kind: TargetKind = "auto") -> Loaded:
        return self._built_in(data, kind).load(self.built_in_folder)

    def _built_in(self, data: Data, kind: TargetKind) -> BuiltIn:
        name = data.dataset
        if name not in BUILT_IN:
            raise DataError(f"Unknown data set {name!r:.60}: choose from {', '.join(BUILT_IN)}.")
        if data.target is not None or data.features is not None:
            key = "data.features" if data.target is None else "data.target"
            raise FieldError(key, f"Only a table has columns, and {name} is none: remove this.")
        if kind == "values":
            message = f"The labels of {name} are classes: use categorical, or leave this out."
            raise FieldError("likelihood.type", message)
        return BUILT_IN[name]
