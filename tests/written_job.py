"""A job whose draws and metrics are written by the test, into the home of a real server."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import write_shard
from bnode.service.database import draws, jobs, metrics
from bnode.service.database.tables import State
from bnode.service.scheduling.admission import admit
from bnode.service.server import open_service
from bnode.service.settings import Settings, shard_files
from bnode.spec.dataset import Scaling
from bnode.spec.network.resolve import examine
from tests.serving import SMALL_JOB

CHAINS, THIN, STEPS = 3, 50, 3000
MANIFEST = Manifest(
    chains=CHAINS,
    parameters={"layers.0.weight": (20, 50), "layers.0.bias": (2,), "scale": ()},
    input_shape=(3,),
    input_range=(0, 1),
    scaling=Scaling(mean=(0,), deviation=(1,)),
    classes=("é", "猫"),
)
FLAT = np.random.default_rng(0).standard_normal((CHAINS, STEPS // THIN, 1003), np.float32)
ARRAYS = {
    "layers.0.weight": FLAT[..., :1000].reshape(CHAINS, -1, 20, 50),
    "layers.0.bias": FLAT[..., 1000:1002],
    "scale": FLAT[..., 1002],
}
METRICS = {
    "host_rss_bytes": 2.0**40 + np.arange(CHAINS * STEPS).reshape(CHAINS, STEPS),
    "loss": np.random.default_rng(1).random((CHAINS, STEPS)),
}
METRICS["loss"][1, 6] = np.nan


class WrittenJob:
    def __init__(self, service):
        self._database = service.database
        with self._database.writing() as session:
            resolved = examine(SMALL_JOB, service.catalog.describe)
            job = jobs.submit(session, admit(resolved, service.hardware), "", None)
            job.spec = job.spec | {"sampler": job.spec["sampler"] | {"chains": CHAINS}}
            job.manifest, job.step = MANIFEST.model_dump(), STEPS
            jobs.finish(session, job, State.CANCELLED)
            metrics.write(session, job.id, 1, METRICS)
        self.id, self.path = job.id, f"/v1/jobs/{job.id}"
        self.files = service.settings.store.within(shard_files(job.id))
        self.folder = service.settings.home / shard_files(job.id)

    @contextmanager
    def row(self):
        with self._database.writing() as session:
            yield session, jobs.find(session, self.id)

    def store(self, count):
        with self.row() as (session, job):
            first, stop = job.draws, job.draws + count
            steps = [THIN * (draw + 1) for draw in range(first, stop)]
            shard = write_shard(self.files, MANIFEST, first, steps, FLAT[:, first:stop])
            draws.add_shard(session, job, shard)

    def warn(self, message):
        with self.row() as (session, job):
            jobs.warn(session, job, message)


@contextmanager
def written_job(server, **settings):
    """With 50 of its 60 draws stored."""
    service = open_service(replace(Settings.from_environment(server.home), **settings))
    job = WrittenJob(service)
    for count in (20, 1, 29):
        job.store(count)
    yield job
    server.client.delete(job.id)
    service.database.close()
