"""Uploads without a server, and files for them."""

import hashlib
import io
import tarfile
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
from PIL import Image

from bnode.data.catalog import Catalog
from bnode.data.convert import convert, read_files
from bnode.data.files import Entry, Reading
from bnode.data.prediction_inputs import ExpectedInputs, Precedent
from bnode.data.uploads.description import Description, SourceFile, Submission
from bnode.data.uploads.options import Options
from bnode.spec.dataset import Data

FAULTS = Path(__file__).parents[1] / "faults"


class Uploaded:
    """`files` is one file's bytes, or several by name."""

    def __init__(self, files, **options):
        files = files if isinstance(files, dict) else {"upload": files}
        self._home = tempfile.TemporaryDirectory()
        self.catalog = Catalog(Path(self._home.name), Path(self._home.name, "uploads"))
        sources = [
            SourceFile(name=name, bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
            for name, content in files.items()
        ]
        with self.catalog.uploads.scratch() as scratch:
            paths = [scratch / f"sent-{number}" for number in range(len(files))]
            for path, content in zip(paths, files.values(), strict=True):
                path.write_bytes(content)
            (made := scratch / "made").mkdir()
            convert(Submission(name="mine", files=sources, options=options), paths, scratch, made)
            self.catalog.uploads.publish(made, "mine")
        self.folder = self.catalog.uploads.find("mine")
        self.description = Description.read(self.folder)
        self.guesses = "\n".join(self.description.guesses)

    def info(self, kind="auto", **data):
        return self.catalog.describe(Data(dataset="mine", **data), kind)

    def load(self, kind="auto", **data):
        """The inputs, and the labels by the user's names."""
        inputs, labels = self.catalog.load(Data(dataset="mine", **data), kind).examples
        classes = self.info(kind, **data).classes
        return inputs, [classes[label] for label in labels] if classes else labels.tolist()

    def columns(self):
        """A table as it is stored, with None for a missing cell."""
        cells = np.load(self.folder / "cells.npy").T.tolist()
        return {
            c.name: [None if v != v else c.values[int(v)] if c.values else v for v in values]
            for c, values in zip(self.description.contents.columns, cells, strict=True)
        }


def fault(name):
    return (FAULTS / name).read_bytes()


def read(files, wanted, **options):
    """Files as inputs for a trained model."""
    files = files if isinstance(files, dict) else {"new": files}
    with tempfile.TemporaryDirectory() as folder:
        entries = [Entry(name, Path(folder, f"sent-{n}")) for n, name in enumerate(files)]
        for entry in entries:
            entry.path.write_bytes(files[entry.name])
        return read_files(entries, Reading(Options(**options), Path(folder)), wanted)


def like(upload):
    info = upload.info()
    return ExpectedInputs(
        info.input_shape, info.input_names, Precedent.of_upload(upload.description)
    )


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def npz(**arrays):
    return saved(lambda file: np.savez(file, **arrays))


def hdf5(**arrays):
    def save(buffer):
        with h5py.File(buffer, "w") as file:
            file.update(arrays)

    return saved(save)


def xlsx(**sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(workbook.save)


def picture(pixels, kind="PNG", **settings):
    return saved(lambda file: Image.fromarray(pixels).save(file, kind, **settings))


def zipped(entries):
    def save(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in entries.items():
                archive.writestr(name, content)

    return saved(save)


def tarred(entries, compression=""):
    """An entry that is text is a symbolic link to that path."""

    def save(buffer):
        with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
            for name, content in entries.items():
                member = tarfile.TarInfo(name)
                if isinstance(content, str):
                    member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    return saved(save)
