"""Pictures of the examples that a job held out, to which its report refers by index."""

import logging
import threading
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from bnode.data.arrays import DataError
from bnode.posterior.storage.manifest import DrawLayout
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.service.routes.context import Indices, Parameters, TheJob, TheService
from bnode.tasks.registry import task_of

DRAW = "bnode.service.thumbnails:draw_thumbnails"
MAX_IMAGES = 100
MAX_READERS = 4
SECONDS = 120

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])
_readers = threading.BoundedSemaphore(MAX_READERS)


class ImagesQuery(Parameters):
    split: Literal["validation", "test"]
    indices: Annotated[Indices, Field(min_length=1, max_length=MAX_IMAGES)]
    """Places in the split, from 0, as in the report's `least_certain`."""


class Image(BaseModel):
    index: int
    png: str
    """A PNG file, in base64."""


class Images(BaseModel):
    items: list[Image]


@router.get("/images")
def show_images(service: TheService, job: TheJob, query: Annotated[ImagesQuery, Query()]) -> Images:
    """Held-out examples as pictures of at most 128 pixels a side. It needs the job's data set."""
    if job.manifest is None:
        message = "The job's data is not loaded yet: try again later."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    input_range = task_of(job.spec).image_range(DrawLayout.model_validate(job.manifest))
    if input_range is None:
        raise HTTPException(HTTPStatus.CONFLICT, "The job's inputs are not images.")
    sha256 = (job.environment or {}).get("dataset_sha256")
    source = service.catalog, job.spec, sha256, input_range
    if not _readers.acquire(blocking=False):
        message = f"{MAX_READERS} requests for images are under way already: try again later."
        raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message)
    try:
        # A data set and its readers would not fit in the API's process.
        with HelperProcess(DRAW, environment=service.settings.environment()) as helper:
            pngs = helper.call(
                *source, query.split, query.indices, seconds=SECONDS, errors=[DataError]
            )
    except DataError as error:
        raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
    except HelperError as error:
        logger.error("The images could not be read (%s).", error)
        message = "The images could not be read: try again. The server's log may say why."
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message) from None
    finally:
        _readers.release()
    pairs = zip(query.indices, pngs, strict=True)
    return Images(items=[Image(index=index, png=png) for index, png in pairs])
