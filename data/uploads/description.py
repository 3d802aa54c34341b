"""The JSON that says what an upload's folder holds."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from bnode.data.arrays import DataError
from bnode.data.uploads.options import ColumnType
from bnode.spec.dataset import DatasetInfo, InputType, Shape
from bnode.spec.section import FieldError

FORMAT = "bnode-dataset"
VERSION = 3

DESCRIPTION_FILE = "dataset.json"
INPUTS_FILE = "inputs.npy"
LABELS_FILE = "labels.npy"
CELLS_FILE = "cells.npy"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Column(Record):
    """A stored column of float64. A date is seconds since 1970, and a missing cell is NaN."""

    name: str
    type: ColumnType
    values: tuple[str, ...] | None = None
    """The texts of the column, each stored as its index here. None if there are too many."""
    missing: int = 0
    first_missing: str | None = None
    """The place of the first missing cell in the user's file."""
    identifies: bool = False
    """Whether it holds row names or ids."""
    problem: str | None = None
    """Why no job can use it, if some of its cells could not be read."""

    def check_readable(self, key: str) -> None:
        """Raises a FieldError for `key`, the part of a job that uses the column."""
        if self.problem:
            fix = "Then delete the upload and send it again, or do without this column."
            raise FieldError(key, f"{self.problem} {fix}")


class Arrays(Record):
    """Examples in INPUTS_FILE, and their labels, shaped [example, target], in LABELS_FILE."""

    layout: Literal["arrays"] = "arrays"
    splits: dict[str, int]
    """How many examples each split has, in the order in which they are stored."""
    input_shape: Shape
    input_dtype: InputType
    labels: Column


class Table(Record):
    """Rows in CELLS_FILE. A job gives the columns their roles."""

    layout: Literal["table"] = "table"
    splits: dict[str, int]
    columns: tuple[Column, ...]
    decimal_comma: bool = False
    """Whether the file wrote numbers with a decimal comma."""
    first_gap: str | None = None
    """The first row in the user's file whose distance from the row before is not the usual one."""


class SourceFile(Record):
    name: str
    bytes: int
    sha256: str


class Submission(Record):
    """The name, files and options that an uploader sent."""

    name: str
    files: tuple[SourceFile, ...]
    options: dict[str, Any]

    @property
    def sha256(self) -> str:
        """The file's own checksum, or for several the checksum of theirs, sorted and joined."""
        digests = sorted(file.sha256 for file in self.files)
        return digests[0] if len(digests) == 1 else _digest("".join(digests))

    @property
    def id(self) -> str:
        # Among several files, the names say which is which.
        names = sorted((f.name, f.sha256) for f in self.files) if len(self.files) > 1 else None
        sent = json.dumps([self.name, self.sha256, names, self.options], sort_keys=True)
        return f"ds-{_digest(sent)[:12]}"


class Preview(Record):
    """What a job gets if it names the data set and says no more."""

    info: DatasetInfo | None = None
    class_counts: tuple[int, ...] | None = None
    problem: str | None = None
    """Why such a job is refused, if it is."""


class Description(Record):
    """The contents of DESCRIPTION_FILE."""

    format: str = FORMAT
    version: int = VERSION
    submission: Submission
    uploaded_at: datetime
    read_as: str
    contents: Annotated[Arrays | Table, Field(discriminator="layout")]
    guesses: tuple[str, ...]
    preview: Preview = Preview()

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """Reads any version up to the present. Raises a DataError for a newer or damaged one."""
        try:
            document = json.loads((folder / DESCRIPTION_FILE).read_bytes())
            if document["format"] != FORMAT:
                raise ValueError(f"its format is not {FORMAT}")
            if document["version"] <= VERSION:
                return cls.model_validate(_upgrade(document))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"The data set in {folder} is damaged ({str(error).splitlines()[0]}): delete it, "
                "and upload it again."
            ) from None
        raise DataError(
            f"The data set in {folder} has version {document['version']} of the format, and this "
            f"bnode reads up to {VERSION}: upgrade bnode, or delete it and upload it again."
        )

    def write(self, folder: Path) -> None:
        (folder / DESCRIPTION_FILE).write_text(self.model_dump_json(indent=1), "utf-8")


def _upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """A stored description with the fields that its version lacks."""
    if document["version"] < 3 and document["contents"]["layout"] == "table":
        # Versions 1 and 2 record a decimal comma only in the guess that they showed to the user.
        guessed = any(guess.startswith("Commas in numbers are") for guess in document["guesses"])
        given = document["submission"]["options"].get("decimal") == ","
        document["contents"]["decimal_comma"] = guessed or given
    return document


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
