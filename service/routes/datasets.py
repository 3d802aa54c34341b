"""Uploading, listing, showing and deleting data sets."""

from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool

from bnode.data.catalog import BUILT_IN, Catalog
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.routes.context import TheService
from bnode.service.routes.dataset_views import Datasets, DatasetView
from bnode.service.uploads.form import FILE_PARTS, Form, explaining_refusals
from bnode.service.uploads.reader import read_submission, read_upload
from bnode.tasks.registry import task_of

router = APIRouter(prefix="/datasets", tags=["datasets"])

_NAME = {"type": "string", "description": "By default, the first file's stem."}
_PARTS = FILE_PARTS | {"name": _NAME}
_FORM = {"schema": {"type": "object", "required": ["file"], "properties": _PARTS}}
FORM_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": _FORM}}}


@router.post("", status_code=HTTPStatus.CREATED, openapi_extra=FORM_BODY)
async def upload_dataset(service: TheService, request: Request, response: Response) -> DatasetView:
    """Sent again with the same name, files and options, it returns the same data set."""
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
    """The built-in ones, then the uploads by name."""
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
    """Finished jobs keep their draws and reports."""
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
