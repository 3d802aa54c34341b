"""Carries out one task, inside the predictor."""

import json
import logging
import math
import time
from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch

from bnode.posterior.export.contents import read_contents
from bnode.posterior.predict.dynamics.chosen import SeriesDraws
from bnode.posterior.predict.network.predictive import predict
from bnode.posterior.predict.selected import SelectedDraws
from bnode.posterior.storage.shards import DamagedShardError
from bnode.posterior.stores import StoreError
from bnode.solvers import SolverError
from bnode.spec.dynamics.job import is_dynamics
from bnode.spec.section import FieldError
from bnode.tasks.network.prediction import blaming, read_examples
from bnode.tasks.prediction import (
    ANSWER_FILE,
    TASK_FILE,
    JobDraws,
    PredictionRequest,
    Refusal,
    RefusedError,
)

# After this long, the pace shows whether the rest can be done in time.
PACE_SECONDS = 10
FEWER_EXAMPLES = "send fewer examples, name a GPU as the device"

logger = logging.getLogger(__name__)


def answer(folder: Path, device: str) -> Refusal | None:
    """Writes the answer into `folder`, or says why there is none."""
    try:
        task = PredictionRequest.model_validate_json((folder / TASK_FILE).read_bytes())
        (folder / TASK_FILE).unlink()  # So that a task that kills the process is not tried again.
        if isinstance(draws := _choose_draws(task), SeriesDraws):
            document = _predict_series(task, draws, folder)
        else:
            document = _predict_examples(task, draws, folder, device)
        text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        (folder / ANSWER_FILE).write_text(text, "ascii")
    except Exception as error:
        return _explain(error).refusal
    return None


def _predict_series(task: PredictionRequest, draws: SeriesDraws, folder: Path) -> dict[str, Any]:
    from bnode.tasks.dynamics.prediction import (
        answer_series,  # SciPy's statistics are slow to import.
    )

    # Made after the first draw, whose time is mostly that of compiling.
    watch = cache(lambda: watch_pace(task.seconds or math.inf, len(draws), "ask for earlier times"))
    return answer_series(task, draws, folder, lambda share: watch()(share)).document()


def _predict_examples(
    task: PredictionRequest, draws: SelectedDraws, folder: Path, device: str
) -> dict[str, Any]:
    examples = read_examples(task, draws, folder)
    with blaming("inputs"):
        return predict(
            draws,
            examples,
            _open(device),
            level=task.level,
            per_draw=task.per_draw,
            scratch=folder,
            progress=watch_pace(task.seconds or math.inf, draws=len(draws)),
        ).document()


def watch_pace(seconds: float, draws: int, mend: str = FEWER_EXAMPLES) -> Callable[[float], None]:
    """Gives up early on a task that would keep others waiting, only to run out of time."""
    started = time.monotonic()

    def progress(share: float) -> None:
        elapsed = time.monotonic() - started
        if elapsed >= PACE_SECONDS and (expected := elapsed / share) > 1.5 * seconds:
            raise RefusedError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"With {draws:,} draws this would take about {expected:,.0f} s, and the limit is "
                f"{seconds:g} s: {mend}, or select fewer draws with thin.",
            )

    return progress


def _choose_draws(task: PredictionRequest) -> SelectedDraws | SeriesDraws:
    def kind(spec: dict[str, Any]) -> type[SelectedDraws | SeriesDraws]:
        return SeriesDraws if is_dynamics(spec) else SelectedDraws

    try:
        if isinstance(job := task.draws, JobDraws):
            return kind(job.spec).of_job(job.stored, job.spec, job.warnings, task.choice)
        contents = read_contents(job)
        return kind(contents.spec).of_download(job, contents, task.choice)
    except ValueError as error:
        raise RefusedError(HTTPStatus.CONFLICT, str(error)) from None


def _open(device: str) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        message = f"torch {torch.__version__} cannot use the GPU: run `bnode doctor`, or use cpu."
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message, "device")
    return torch.device(device)


def _explain(error: Exception) -> RefusedError:
    match error:
        case RefusedError():
            return error
        case SolverError():
            message = f"{error} Check first that the inputs are on the training data's scale."
            return RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message, "inputs")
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
