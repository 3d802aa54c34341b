"""Uploading, listing, showing and deleting data sets."""

from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel, ConfigDict

from bnode.data.arrays import DataError
from bnode.data.catalog import BUILT_IN, Catalog
from bnode.data.uploads.description import Description, SourceFile, Table
from bnode.data.uploads.options import ColumnType
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.routes.context import TheService
from bnode.service.uploads.form import FILE_PARTS, Form, explaining_refusals
from bnode.service.uploads.reader import read_submission, read_upload
from bnode.spec.dataset import Data, DatasetInfo, Label, Shape
from bnode.tasks.registry import task_of

router = APIRouter(prefix="/datasets", tags=["datasets"])

_NAME = {"type": "string", "description": "By default, the first file's stem."}
_PARTS = FILE_PARTS | {"name": _NAME}
_FORM = {"schema": {"type": "object", "required": ["file"], "properties": _PARTS}}
FORM_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": _FORM}}}


class ColumnView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    type: ColumnType
    missing: int
    first_missing: str | None


class DatasetView(BaseModel):
    """A data set. A table's shape, classes and target are those of a job that names no columns."""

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
        """An upload. One that cannot be read is shown too, under a name by which to delete it."""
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


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=FORM_BODY)
async def upload_dataset(service: TheService, request: Request, response: Response) -> DatasetView:
    """Stores files as a data set. The same name, files and options give the same one again."""
    store = service.catalog.uploads
    with explaining_refusals():
        await run_in_threadpool(store.sweep)
        async with contextmanager_in_threadpool(store.scratch()) as scratch:
            form = Form(scratch)
            await form.receive(request)
            submission = read_submission(form)
            if store.find(submission.name) is None:
                made = await read_upload(submission, form.paths, scratch)
                await run_in_threadpool(store.publish, made, submission.name)
    stored = await run_in_threadpool(show_dataset, service, submission.name)
    if stored.id != submission.id:
        raise HTTPException(
            HTTPStatus.CONFLICT,
            f"The name {submission.name!r} is taken by other files or options, and a data set "
            "never changes: choose another name, or delete that one first.",
        )
    response.headers["Location"] = f"/v1/datasets/{stored.id}"
    return stored


@router.get("")
def list_datasets(service: TheService) -> Datasets:
    """The built-in data sets, then the uploads by name."""
    built_in = [DatasetView.of_built_in(name, service.catalog) for name in BUILT_IN]
    uploads = map(DatasetView.of_folder, service.catalog.uploads.folders())
    return Datasets(items=built_in + sorted(uploads, key=lambda view: view.name))


@router.get("/{name_or_id}")
def show_dataset(service: TheService, name_or_id: str) -> DatasetView:
    if name_or_id in BUILT_IN:
        return DatasetView.of_built_in(name_or_id, service.catalog)
    return DatasetView.of_folder(_existing(service.catalog, name_or_id))


@router.delete("/{name_or_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_dataset(service: TheService, name_or_id: str) -> None:
    """Deletes an upload. Finished jobs keep their draws and reports."""
    if name_or_id in BUILT_IN:
        message = f"{name_or_id} is built in: only uploads can be deleted."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    store = service.catalog.uploads
    # As the only writer, so that no job is queued between the check and the removal.
    with store.scratch() as scratch, service.database.writing() as session:
        folder = _existing(service.catalog, name_or_id)
        for job in (*jobs.in_state(session, State.RUNNING), *jobs.in_state(session, State.QUEUED)):
            names = task_of(job.spec).dataset_names(job.spec)
            if any(store.find(name) == folder for name in names):
                message = f"Job {job.id} is {job.state} and uses it: cancel that, or let it finish."
                raise HTTPException(HTTPStatus.CONFLICT, message)
        store.withdraw(folder, scratch)


def _existing(catalog: Catalog, name_or_id: str) -> Path:
    if (folder := catalog.uploads.find(name_or_id)) is None:
        raise HTTPException(HTTPStatus.NOT_FOUND, catalog.explain_unknown(name_or_id))
    return folder
