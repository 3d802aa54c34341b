"""A data set as the API shows it."""

from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.uploads.description import Description, SourceFile, Table
from bnode.data.uploads.options import ColumnType
from bnode.spec.dataset import Data, DatasetInfo, Label, Shape


class ColumnView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    type: ColumnType
    missing: int
    first_missing: str | None


class DatasetView(BaseModel):
    """A table's shape, classes and target are those of a job that does not choose its columns."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    name: str
    built_in: bool = False
    format: str | None = None
    uploaded_at: datetime | None = None
    sha256: str | None = None
    files: tuple[SourceFile, ...] = ()
    options: dict[str, Any] = {}
    splits: dict[str, int] = {}
    input_shape: Shape | None = None
    input_dtype: str | None = None
    classes: tuple[Label, ...] | None = None
    class_counts: tuple[int, ...] | None = None
    target: str | None = None
    target_size: int | None = None
    columns: list[ColumnView] | None = None
    guesses: tuple[str, ...] = ()
    problem: str | None = None
    """Why a job that names the data set, and says no more, is refused."""

    @classmethod
    def of_built_in(cls, name: str, catalog: Catalog) -> Self:
        try:
            shown = _shown(catalog.describe(Data(dataset=name)))
        except DataError as error:
            shown = {"problem": str(error)}
        return cls(id=name, name=name, built_in=True, **shown)

    @classmethod
    def of_upload(cls, description: Description) -> Self:
        sent, contents, preview = description.submission, description.contents, description.preview
        columns = contents.columns if isinstance(contents, Table) else ()
        return cls(
            id=sent.id,
            name=sent.name,
            format=description.read_as,
            uploaded_at=description.uploaded_at,
            sha256=sent.sha256,
            files=sent.files,
            options=sent.options,
            class_counts=preview.class_counts,
            columns=[ColumnView.model_validate(column) for column in columns] or None,
            guesses=description.guesses + (preview.info.notes if preview.info else ()),
            problem=preview.problem,
            **(_shown(preview.info) if preview.info else {"splits": contents.splits}),
        )

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        """One that cannot be read is shown too, under a name by which it can be deleted."""
        try:
            return cls.of_upload(Description.read(folder))
        except DataError as error:
            return cls(id=folder.name, name=folder.name, problem=str(error))


class Datasets(BaseModel):
    items: list[DatasetView]


def _shown(info: DatasetInfo) -> dict[str, Any]:
    return info.model_dump(
        include={"splits", "input_shape", "input_dtype", "classes", "target", "target_size"}
    )
