"""A job's metrics at the steps whose draws a download holds."""

import time
from collections.abc import Sequence
from http import HTTPStatus
from itertools import groupby

import numpy as np
from fastapi import HTTPException

from bnode.service.database import metrics
from bnode.service.database.connection import Database
from bnode.service.database.tables import FINISHED
from bnode.service.routes.context import existing_job

WINDOW_STEPS = 64 * metrics.CHUNK_STEPS
POLL_SECONDS = 0.1
WAIT_SECONDS = 30


class KeptReadings:
    def __init__(self, database: Database, job_id: str, last_step: int) -> None:
        self._database, self._job_id = database, job_id
        self._wait_for(last_step)
        with database.reading() as session:
            self.names = metrics.names(session, job_id)

    def at(self, name: str, chain: int, steps: Sequence[int]) -> metrics.Column:
        """NaN for a step whose metrics died with its worker."""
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
        """A running job's metrics may trail its draws by a moment."""
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._database.reading() as session:
                job = existing_job(session, self._job_id)
            if job.step >= step or job.state in FINISHED:
                return
            time.sleep(POLL_SECONDS)
        message = f"The job has not yet stored the metrics of step {step}: try again later."
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message)
