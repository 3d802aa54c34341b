"""A job whose row and metrics are written by the test, as a worker on a GPU would write them."""

from contextlib import closing, contextmanager

import numpy as np

from bnode.service.database import jobs
from bnode.service.database.connection import Database
from bnode.service.database.metrics import Progress
from bnode.service.settings import Settings
from tests.serving import SMALL_JOB

GPU_READINGS = {
    "loss": 0.5,
    "step_size": 0.1,
    "nfe": 20,
    "rejected_steps": 0,
    "step_seconds": 0.01,
    "host_rss_bytes": 2e9,
    "gpu_allocated_bytes": 1e8,
    "gpu_peak_bytes": 2e8,
    "gpu_reserved_bytes": 3e8,
    "gpu_process_bytes": 9e8,
}


class RecordedJob:
    """For a server with no scheduler. It is queued until it takes steps."""

    def __init__(self, server, name="recorded", steps=100_000, base=SMALL_JOB, **changes):
        spec = base | {"name": name, "run": {"steps": steps, "burn_in": 100}} | changes
        self.id, self._home = server.client.submit(spec)["id"], server.home

    @contextmanager
    def row(self):
        with (
            closing(Database(Settings.from_environment(self._home))) as database,
            database.writing() as session,
        ):
            yield session, jobs.find(session, self.id)

    def take_steps(self, count, **columns):
        with self.row() as (session, job):
            if job.state == "queued":
                jobs.start(session, job, "cuda:0", "recorded")
                job.engine, job.share_bytes = "fused", 5 * 10**8
            shape, progress = (job.spec["sampler"]["chains"], count), Progress()
            readings = (GPU_READINGS | columns).items()
            progress.add(job.step + 1, {name: np.full(shape, x, float) for name, x in readings})
            progress.store(session, job)

    def warn(self, message):
        with self.row() as (session, job):
            jobs.warn(session, job, message)

    def finish(self, state, error=None, failure=None):
        with self.row() as (session, job):
            jobs.finish(session, job, state, error, failure)
