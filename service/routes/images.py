"""Pictures of the examples that a job held out, to which its report refers by index."""

import json
import logging
import subprocess
import sys
import threading
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from bnode.posterior.storage.manifest import DrawLayout
from bnode.service.routes.context import CommaSeparated, Parameters, TheJob, TheService
from bnode.service.settings import Settings, environment_without_token
from bnode.tasks.registry import task_of

ENTRY_POINT = "bnode.service.thumbnails"
MAX_IMAGES = 100
MAX_READERS = 4
SECONDS = 120

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])
_readers = threading.BoundedSemaphore(MAX_READERS)


class ImagesQuery(Parameters):
    split: Literal["validation", "test"]
    indices: Annotated[
        list[Annotated[int, Field(ge=0)]],
        CommaSeparated,
        Field(min_length=1, max_length=MAX_IMAGES),
    ]
    """Places in the split, from 0, as in the report's `least_certain`."""


class Image(BaseModel):
    index: int
    png: str
    """In base64."""


class Images(BaseModel):
    items: list[Image]


@router.get("/images")
def show_images(service: TheService, job: TheJob, query: Annotated[ImagesQuery, Query()]) -> Images:
    """Each is at most 128 pixels a side. The data set must still be there."""
    if job.manifest is None:
        message = "The job's data is not loaded yet: try again later."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    input_range = task_of(job.spec).image_range(DrawLayout.model_validate(job.manifest))
    if input_range is None:
        raise HTTPException(HTTPStatus.CONFLICT, "The job's inputs are not images.")
    request = query.model_dump() | {
        "spec": job.spec,
        "input_range": input_range,
        "sha256": (job.environment or {}).get("dataset_sha256"),
    }
    if not _readers.acquire(blocking=False):
        message = f"{MAX_READERS} requests for images are under way already: try again later."
        raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message)
    try:
        reply = json.loads(_ask(service.settings, json.dumps(request)))
    finally:
        _readers.release()
    if "refusal" in reply:
        raise HTTPException(HTTPStatus.CONFLICT, reply["refusal"])
    return Images.model_validate(reply)


def _ask(settings: Settings, request: str) -> str:
    """In a process of its own, because a data set and its readers would not fit the API's."""
    try:
        return subprocess.check_output(
            [sys.executable, "-P", "-m", ENTRY_POINT],
            input=request,
            env=environment_without_token() | settings.environment(),
            text=True,
            timeout=SECONDS,
        )
    except subprocess.SubprocessError as error:
        logger.error("The images could not be read: %s", error)
        message = "The images could not be read: try again. The server's log may say why."
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message) from None
