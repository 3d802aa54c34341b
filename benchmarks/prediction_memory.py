"""Predicts from ever more draws of the reference model, and watches the server and its predictor.

python -m benchmarks.prediction_memory      (needs 1 GB of disk under TMPDIR, and no GPU)
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch

from bnode.client import Client
from bnode.models.network.network import Network
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import write_shard
from bnode.service.database import draws, jobs
from bnode.service.database.tables import State
from bnode.service.scheduling.admission import admit
from bnode.service.server import Server, open_service
from bnode.service.settings import Settings, shard_files
from bnode.spec.dataset import Scaling
from bnode.spec.network.resolve import examine

MEGABYTE = 1e6
SHARD_DRAWS = 40
SHAPE, SCALING = (1, 28, 28), Scaling(mean=(128,), deviation=(74,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, nargs="+", default=[1, 20, 200, 2000])
    counts = parser.parse_args().draws
    images = np.random.default_rng(0).integers(256, size=(4, *SHAPE), dtype=np.uint8)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        settings = Settings.from_environment(Path(folder))
        job_id, server = write_job(settings, max(counts)), Server(settings, "127.0.0.1", 0)
        with server.in_background(scheduling=False), Client(server.url, server.token) as client:
            started = time.perf_counter()
            client.predict(job_id, images, stop=1)
            print(f"The first answer took {time.perf_counter() - started:.1f} s")
            (predictor,) = psutil.Process().children()
            for count in counts:
                started, peak_bytes = time.perf_counter(), 0
                answer = pool.submit(client.predict, job_id, images, stop=count)
                while not answer.done():
                    peak_bytes = max(peak_bytes, predictor.memory_info().rss)
                    time.sleep(0.005)
                print(
                    f"{answer.result().draws:6,} draws: {time.perf_counter() - started:6.2f} s, "
                    f"and the predictor held at most {peak_bytes / MEGABYTE:.0f} MB"
                )


def write_job(settings: Settings, count: int) -> str:
    """Every draw is the network's first weights."""
    service = open_service(settings)
    resolved = examine({"preset": "mnist-sgld"}, service.catalog.describe)
    network = Network.of_job(resolved.spec, SHAPE, SCALING, None)
    manifest = Manifest(
        chains=1,
        parameters={name: tuple(weight.shape) for name, weight in network.named_parameters()},
        input_shape=SHAPE,
        input_range=(0, 255),
        scaling=SCALING,
        classes=tuple(range(10)),
    )
    flat = torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy()
    with service.database.writing() as session:
        job = jobs.submit(session, admit(resolved, service.hardware), "", None)
        job.manifest = manifest.model_dump()
        store = settings.store.within(shard_files(job.id))
        for first in range(0, count, SHARD_DRAWS):
            steps = list(range(first + 1, first + 1 + SHARD_DRAWS))
            shard = write_shard(store, manifest, first, steps, np.tile(flat, (1, SHARD_DRAWS, 1)))
            draws.add_shard(session, job, shard)
        jobs.finish(session, job, State.CANCELLED)
    service.database.close()
    return job.id


if __name__ == "__main__":
    main()
