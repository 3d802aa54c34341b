"""What a NetCDF download needs beside the draws: the file's skeleton, and the job's metrics."""

import json
import threading
import time
from collections.abc import Sequence
from functools import lru_cache
from http import HTTPStatus
from itertools import groupby

import numpy as np
from fastapi import HTTPException

from bnode.service.database import metrics
from bnode.service.database.connection import Database
from bnode.service.database.tables import FINISHED
from bnode.service.processes.helper import HelperProcess
from bnode.service.routes.context import existing_job

LAY_OUT = "bnode.posterior.export.netcdf_skeleton:lay_out"
LAY_OUT_SECONDS = 300
WINDOW_STEPS = 64 * metrics.CHUNK_STEPS
POLL_SECONDS = 0.1
WAIT_SECONDS = 30

_one_helper_at_a_time = threading.Lock()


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
