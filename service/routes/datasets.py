"""Uploading, listing, showing and deleting data sets.

An upload's files are read in a helper process, so that no parser can bloat or crash the server.
"""

import asyncio
import logging
import re
import unicodedata
from datetime import datetime
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, Self

import psutil
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel, ConfigDict

from bnode.data.arrays import DataError
from bnode.data.catalog import BUILT_IN, Catalog
from bnode.data.uploads.description import Description, SourceFile, Submission, Table
from bnode.data.uploads.limits import LimitError
from bnode.data.uploads.options import ColumnType
from bnode.data.uploads.store import ID_PATTERN
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.service.routes.context import TheService
from bnode.service.routes.form import FILE_PARTS, Form, explaining_refusals, is_disk_full
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.dataset import Data, DatasetInfo, Label, Shape
from bnode.tasks.registry import task_of

_NAME = {"type": "string", "description": "By default, the first file's stem."}
_PARTS = FILE_PARTS | {"name": _NAME}
_FORM = {"schema": {"type": "object", "required": ["file"], "properties": _PARTS}}
FORM_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": _FORM}}}
CONVERT = "bnode.data.convert:convert"
MAX_NAME_CHARACTERS = 200

router = APIRouter(prefix="/datasets", tags=["datasets"])
logger = logging.getLogger(__name__)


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
            submission = Submission(
                name=_name(form), files=tuple(form.files), options=form.options().given()
            )
            if store.find(submission.name) is None:
                made = await _convert(submission, form.paths, scratch)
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


async def _convert(submission: Submission, paths: list[Path], scratch: Path) -> Path:
    """Converts the submission's files at `paths`, and returns the data set's folder in `scratch`.

    Raises a DataError for files that cannot be read, and an OSError if the disk is full.
    """
    unpacked, result = scratch / "unpacked", scratch / "dataset"
    unpacked.mkdir()
    result.mkdir()
    reader = HelperProcess(CONVERT, memory_limit_bytes=psutil.virtual_memory().total)
    try:
        await reader.call_async(
            submission, paths, unpacked, result, errors=[LimitError, DataError, OSError]
        )
    except (HelperError, OSError) as error:
        if is_disk_full(error):
            raise
        logger.error("The reader of an upload failed (%s).", error)
        cause = error if isinstance(error, HelperError) else type(error).__name__
        raise DataError(
            f"The reader crashed on {submission.files[0].name} ({cause}). The file may be "
            "damaged: save it again. The server's log may say more."
        ) from None
    finally:
        await asyncio.to_thread(reader.close)
    return result


def _name(form: Form) -> str:
    stem = PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", form.files[0].name)).stem
    try:
        name = unicodedata.normalize("NFC", form.fields.get("name", b"").decode() or stem).strip()
    except UnicodeDecodeError:
        raise InvalidRequestError("name", "This is not UTF-8: send it as that.") from None
    if name in BUILT_IN:
        problem = "is a built-in data set"
    elif ID_PATTERN.fullmatch(name):
        problem = "has the form of an id"
    elif "/" in name or not name.strip(".") or any(unicodedata.category(c) == "Cc" for c in name):
        problem = "cannot be part of an address, as it is empty or has a slash or a control code"
    elif len(name) > MAX_NAME_CHARACTERS:
        problem = f"is over {MAX_NAME_CHARACTERS} characters"
    else:
        return name
    raise InvalidRequestError("name", f"{name!r:.60} {problem}: choose another name.")
