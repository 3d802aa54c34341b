"""Predictions from a job's draws, and from a spec's priors. The predictor parses their inputs."""

import asyncio
import json
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.requests import ClientDisconnect

from bnode.data.files import Entry
from bnode.posterior.predict.predictions import DEFAULT_LEVEL
from bnode.posterior.predict.selected import Choice
from bnode.service.devices import CPU, NoSuchDeviceError
from bnode.service.routes.arguments import Document, Parameters
from bnode.service.routes.context import TheJob, TheService, read_chunks
from bnode.service.routes.form import FILE_PARTS, Form, explaining_refusals
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.routes.samples import DrawsQuery, select_draws
from bnode.tasks import prediction as limits
from bnode.tasks.prediction import (
    ARRAY_TYPE,
    Files,
    JobDraws,
    PredictionRequest,
    RefusedError,
    SimulationRequest,
)
from bnode.tasks.registry import task_of

router = APIRouter(tags=["prediction"])

_CONTENT = {
    "application/json": {"schema": {"type": "object"}, "example": {"dataset": "digits"}},
    "multipart/form-data": {"schema": {"type": "object", "properties": FILE_PARTS}},
    ARRAY_TYPE: {"schema": {"type": "string", "format": "binary"}},
}


_SIMULATION = {
    "application/json": {
        "schema": {"type": "object"},
        "example": {"spec": {"preset": "lotka-volterra"}, "times": [0, 0.5, 1]},
    }
}


class BandQuery(Parameters):
    level: Annotated[float, Field(gt=0, lt=1)] = DEFAULT_LEVEL
    """The probability within a regression's intervals, or a dynamics job's bands."""
    per_draw: bool = False
    """Give each draw's own prediction too."""


class PredictionQuery(BandQuery, DrawsQuery):
    device: Annotated[str, Field(max_length=60)] = CPU


@router.post(
    "/jobs/{job_id}/predict", openapi_extra={"requestBody": {"required": True, "content": _CONTENT}}
)
async def predict(
    service: TheService, job: TheJob, request: Request, query: Annotated[PredictionQuery, Query()]
) -> Response:
    """For `inputs`, for a `dataset` and its `split`, or for files, from the draws so far.

    A dynamics job takes `times`, and gives bands.
    """
    try:
        predictor = service.predictors.on(query.device)
    except NoSuchDeviceError as error:
        raise InvalidRequestError("device", str(error)) from None
    stored, draws = await run_in_threadpool(select_draws, service, job, query)
    with explaining_refusals():
        async with contextmanager_in_threadpool(service.catalog.uploads.scratch()) as folder:
            asked = PredictionRequest(
                draws=JobDraws(stored=stored, spec=job.spec, warnings=job.warnings),
                choice=Choice(query.chain, draws.start, draws.stop, draws.step),
                files=await _receive(request, folder),
                catalog=service.catalog,
                level=query.level,
                per_draw=query.per_draw,
                seconds=limits.SECONDS,
            )
            return await _answer(request, predictor.run(asked, folder))


@router.post("/simulate", openapi_extra={"requestBody": {"required": True, "content": _SIMULATION}})
async def simulate(
    service: TheService, document: Document, request: Request, query: Annotated[BandQuery, Query()]
) -> Response:
    """Bands at `times`, from draws of the priors of a `spec`, whose `data` may be left out."""
    if not isinstance(document, dict) or not isinstance(document.get("spec"), dict):
        raise InvalidRequestError("spec", 'Send JSON such as {"spec": {...}, "times": [0, 1]}.')
    task_of(document["spec"])
    asked = SimulationRequest(
        body=json.dumps(document), catalog=service.catalog, seconds=limits.SECONDS, **dict(query)
    )
    with explaining_refusals():
        async with contextmanager_in_threadpool(service.catalog.uploads.scratch()) as folder:
            return await _answer(request, service.predictors.on(CPU).run(asked, folder))


async def _answer(request: Request, work: Coroutine[Any, Any, Path]) -> Response:
    answer = await while_connected(request, work)
    # Opened here, it can be read after its folder has gone.
    headers, file = {"Content-Length": str(answer.stat().st_size)}, answer.open("rb")
    return StreamingResponse(read_chunks(file), headers=headers, media_type="application/json")


async def _receive(request: Request, folder: Path) -> Files | None:
    """Saves the request's body into `folder`. Returns the files, if it was a form."""
    kind = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if kind != "multipart/form-data":
        limit = limits.FILE_BYTES if kind == ARRAY_TYPE else limits.JSON_BYTES
        limit.check(int(request.headers.get("Content-Length", 0)), "The body")
        with (folder / limits.BODY_FILE).open("wb") as body:
            async for chunk in request.stream():
                limit.check(body.tell() + len(chunk), "The body")
                await run_in_threadpool(body.write, chunk)
        return None
    form = Form(folder, fields=("options",), limit=limits.FILE_BYTES)
    await form.receive(request)
    entries = [Entry(file.name, path) for file, path in zip(form.files, form.paths, strict=True)]
    return Files(entries=entries, options=form.options())


async def while_connected(request: Request, work: Coroutine[Any, Any, Path]) -> Path:
    """Awaits `work`, and cancels it if the client leaves, so that it holds nobody up."""
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())  # After the body, that is a disconnect.
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    except RefusedError as error:
        if (refusal := error.refusal).field:
            raise InvalidRequestError(refusal.field, refusal.message) from None
        raise HTTPException(refusal.status, refusal.message) from None
    finally:
        working.cancel()
        leaving.cancel()
        await asyncio.wait([working, leaving])
