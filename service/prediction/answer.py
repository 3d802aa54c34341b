"""Answers one request for a prediction, a simulation or pointwise arrays, in the predictor."""

import json
import logging
from http import HTTPStatus
from pathlib import Path

import torch

from bnode.data.arrays import DataError
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.storage.shards import DamagedShardError
from bnode.posterior.stores import StoreError
from bnode.solvers import SolverError
from bnode.spec.section import FieldError
from bnode.tasks.prediction import (
    ANSWER_FILE,
    PointwiseRequest,
    Question,
    Refusal,
    RefusedError,
    SimulationRequest,
)
from bnode.tasks.registry import task_of

logger = logging.getLogger(__name__)


def answer(request: Question, folder: Path, device: str) -> Refusal | None:
    """Writes the answer into `folder`, which holds the inputs, or says why there is none."""
    try:
        task = task_of(request.read_spec())
        if isinstance(request, SimulationRequest):
            document = task.simulate(request)
        elif isinstance(request, PointwiseRequest):
            document = _pointwise(request, folder).model_dump(mode="json")
        else:
            document = task.predict(request, folder, device)
        text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        (folder / ANSWER_FILE).write_text(text, "ascii")
    except Exception as error:
        return _explain(error).refusal
    return None


def _pointwise(request: PointwiseRequest, folder: Path) -> Pointwise:
    """The draws can still be downloaded when their data has gone."""
    try:
        return task_of(request.read_spec()).write_pointwise(request, folder)
    except (DataError, FieldError, SolverError) as error:
        return Pointwise(note=f"None could be included. {error}")


def _explain(error: Exception) -> RefusedError:
    match error:
        case RefusedError():
            return error
        case FieldError():  # A stored model that can no longer be run as it was written.
            return RefusedError(HTTPStatus.CONFLICT, str(error))
        case StoreError():
            return RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, f"{error} Try again later.")
        case DamagedShardError():
            return RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        case torch.OutOfMemoryError() | MemoryError():
            message = "The device ran out of memory: try again when it is free, or name another."
            return RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, message)
        case OSError():
            message = f"A file could not be read or written ({error}): check it, and the disk."
            return RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, message)
    logger.error("A prediction failed", exc_info=error)
    message = f"The predictor failed ({type(error).__name__}): the server's log says why."
    return RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, message)
