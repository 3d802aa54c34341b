"""A job's draws for ArviZ, with their metrics and what they say of each observation."""

import json
import threading
import time
from collections.abc import Sequence
from functools import lru_cache
from http import HTTPStatus
from itertools import groupby
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import Field

from bnode.posterior.export.export import Metadata
from bnode.posterior.export.netcdf import as_netcdf
from bnode.posterior.export.pieces import Piece, fingerprint_of
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.export.selection import DrawSelection
from bnode.posterior.predict.selected import Choice
from bnode.service.database import metrics
from bnode.service.database.connection import Database
from bnode.service.database.tables import FINISHED, Job
from bnode.service.devices import CPU
from bnode.service.prediction.pointwise import Computed
from bnode.service.processes.helper import HelperProcess
from bnode.service.routes.context import (
    Service,
    TheJob,
    TheService,
    existing_job,
    file_stem,
    hold_stream,
)
from bnode.service.routes.form import explaining_refusals
from bnode.service.routes.prediction import while_connected
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.routes.samples import SamplesQuery, export_of, ranged_response, select_draws
from bnode.tasks import prediction as limits
from bnode.tasks.prediction import JobDraws, PointwiseRequest

LAY_OUT = "bnode.posterior.export.netcdf_skeleton:lay_out"
LAY_OUT_SECONDS = 300
WINDOW_STEPS = 64 * metrics.CHUNK_STEPS
# Draws times observations, each of which takes 16 bytes of the disk.
MOST_VALUES = 1 << 28
POLL_SECONDS = 0.1
WAIT_SECONDS = 30

_one_helper_at_a_time = threading.Lock()

router = APIRouter(prefix="/jobs/{job_id}", tags=["samples"], dependencies=[Depends(hold_stream)])


class NetcdfQuery(SamplesQuery):
    observations: Annotated[int, Field(ge=0, le=MOST_VALUES)] | None = None
    """How many fitted observations to include. By default all, unless that would take long."""


@router.head("/samples.nc", include_in_schema=False)
@router.get("/samples.nc")
async def download_netcdf(
    service: TheService, job: TheJob, request: Request, query: Annotated[NetcdfQuery, Query()]
) -> Response:
    """For ArviZ: the draws, their metrics, their log likelihood and their predictive checks."""
    stored, draws = await run_in_threadpool(select_draws, service, job, query)
    query = query.model_copy(update={"stop": draws.stop})  # A running job stores more meanwhile.
    computed = Computed(Pointwise(), [])
    if query.observations != 0:
        if len(draws) * (len(query.chain) or job.chains) * (query.observations or 0) > MOST_VALUES:
            message = f"Draws times observations may be {MOST_VALUES:,} at most: ask for fewer."
            raise InvalidRequestError("observations", message)
        asked = PointwiseRequest(
            draws=JobDraws(stored=stored, spec=job.spec, warnings=job.warnings),
            choice=Choice(query.chain, draws.start, draws.stop, draws.step),
            catalog=service.catalog,
            observations=query.observations,
            dataset_sha256=(job.environment or {}).get("dataset_sha256"),
            seconds=limits.SECONDS,
        )
        shards = [shard.sha256 for shard, _ in stored.holding(draws)]
        key = fingerprint_of(job.id, shards, asked.choice, query.observations)
        computed = service.pointwise.get(key) or await _compute(service, request, asked)
        if computed.arrays:
            service.pointwise.keep(key, computed)
    return await run_in_threadpool(_respond, service, job, request, query, computed)


async def _compute(service: Service, request: Request, asked: PointwiseRequest) -> Computed:
    async for _ in request.stream():  # So that all that can still arrive is a disconnect.
        pass
    with explaining_refusals():
        async with contextmanager_in_threadpool(service.catalog.uploads.scratch()) as folder:
            answer = await while_connected(request, service.predictors.on(CPU).run(asked, folder))
            pointwise = Pointwise.model_validate_json(answer.read_bytes())
            return Computed(pointwise, pointwise.open(folder))


def _respond(
    service: Service, job: Job, request: Request, query: NetcdfQuery, computed: Computed
) -> Response:
    def layout(selection: DrawSelection, metadata: Metadata) -> list[Piece]:
        readings = DrawMetrics(service.database, job.id, selection.steps[-1])
        return as_netcdf(selection, metadata, readings, lay_out, *computed)

    return ranged_response(request, export_of(service, job, query, layout), f"{file_stem(job)}.nc")


@lru_cache(maxsize=16)
def lay_out(plan: str) -> str:
    """Returns the skeleton for a plan, both in JSON.

    A helper process makes it, so that HDF5 cannot bloat or crash the server. The result is cached,
    since a client may ask for one file in many ranges.
    """
    with _one_helper_at_a_time, HelperProcess(LAY_OUT) as helper:
        return json.dumps(helper.call(json.loads(plan), seconds=LAY_OUT_SECONDS))


class DrawMetrics:
    """A job's metrics at the steps whose draws a download holds, which end at `last_step`."""

    def __init__(self, database: Database, job_id: str, last_step: int) -> None:
        self._database, self._job_id = database, job_id
        self._wait_for(last_step)
        with database.reading() as session:
            self.names = metrics.names(session, job_id)

    def at(self, name: str, chain: int, steps: Sequence[int]) -> metrics.Column:
        """One metric of one chain at these steps. It is NaN where a worker died unrecorded."""
        found = []
        with self._database.reading() as session:
            existing_job(session, self._job_id)  # A deleted job must not pass for one of NaNs.
            for _, nearby in groupby(steps, lambda step: step // WINDOW_STEPS):
                wanted = np.array(list(nearby))
                window = range(int(wanted[0]), int(wanted[-1]) + 1)
                values = metrics.read(session, self._job_id, chain, name, window)
                found.append(values[wanted - window.start])
        return np.concatenate(found)

    def _wait_for(self, step: int) -> None:
        """Waits for a running job's metrics, which may trail its draws by a moment."""
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._database.reading() as session:
                job = existing_job(session, self._job_id)
            if job.step >= step or job.state in FINISHED:
                return
            time.sleep(POLL_SECONDS)
        message = f"The job has not yet stored the metrics of step {step}: try again later."
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message)
