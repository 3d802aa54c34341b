"""The data sets that a job can name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bnode.data.arrays import DataError, Loaded
from bnode.data.builtin.cifar import Cifar10
from bnode.data.builtin.mnist import Digits, MnistLike
from bnode.data.prediction_inputs import Precedent
from bnode.data.uploads.description import Description
from bnode.data.uploads.store import UploadStore
from bnode.data.uploads.view import open_view, refuse_roles
from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.section import FieldError, did_you_mean


class BuiltIn(Protocol):
    def describe(self, root: Path) -> DatasetInfo:
        """Describes the data set under `root` quickly, and without downloading it."""
        ...

    def load(self, root: Path) -> Loaded: ...


BUILT_IN: dict[str, BuiltIn] = {
    "digits": Digits(),
    "mnist": MnistLike("mnist", "MNIST"),
    "fashion-mnist": MnistLike("fashion-mnist", "FashionMNIST"),
    "kmnist": MnistLike("kmnist", "KMNIST"),
    "cifar-10": Cifar10(),
}


@dataclass(frozen=True)
class Catalog:
    """The built-in data sets and the uploads of one home."""

    built_in_folder: Path
    uploads_folder: Path

    @property
    def uploads(self) -> UploadStore:
        return UploadStore(self.uploads_folder)

    def describe(self, data: Data, kind: TargetKind = "auto") -> DatasetInfo:
        """The job's data set. Raises a FieldError for a key at fault, or else a DataError."""
        if data.dataset in BUILT_IN:
            return _built_in(data, kind).describe(self.built_in_folder)
        return open_view(*self.find_upload(data.dataset), data, kind).info

    def load(self, data: Data, kind: TargetKind = "auto") -> Loaded:
        if data.dataset in BUILT_IN:
            return _built_in(data, kind).load(self.built_in_folder)
        return open_view(*self.find_upload(data.dataset), data, kind).load()

    def precedent(self, name: str) -> Precedent | None:
        """How a data set was read. None if there is no longer one of that name."""
        if name in BUILT_IN:
            return Precedent(whole_pixels=True)
        folder = self.uploads.find(name)
        return Precedent.of_upload(Description.read(folder)) if folder else None

    def explain_unknown(self, name: str) -> str:
        names = [*BUILT_IN, *(upload.submission.name for upload in self.uploads.readable())]
        guess = did_you_mean(name, names)
        return (
            f"Unknown data set {name!r:.60}: choose from {', '.join(BUILT_IN)} and the uploads "
            f"that `bnode datasets` lists, or send a file with `bnode upload`.{guess}"
        )

    def find_upload(self, name: str) -> tuple[Path, Description]:
        """An upload's folder and its description. Raises a DataError if there is none."""
        if (folder := self.uploads.find(name)) is None:
            raise DataError(self.explain_unknown(name))
        return folder, Description.read(folder)


def _built_in(data: Data, kind: TargetKind) -> BuiltIn:
    refuse_roles(data)
    if kind == "values":
        message = f"The labels of {data.dataset} are classes: use categorical, or leave this out."
        raise FieldError("likelihood.type", message)
    return BUILT_IN[data.dataset]
