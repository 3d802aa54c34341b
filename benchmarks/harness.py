"""What the benchmarks share: a real server, the reference job, and the peers' processes."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from bnode.client import ApiError, Client
from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.service.server import Server
from bnode.service.settings import Settings
from bnode.spec.dataset import Data

Document = dict[str, Any]

BATCH_SIZE = 128
STEP_SIZE = 0.1
PRIOR_SCALE = 1.0


class Bench:
    def __init__(self, client: Client, settings: Settings, device: str) -> None:
        self.client, self.folder, self._settings = client, settings.home, settings
        self._device = device

    def run_job(self, steps: int, thin: int, preset: str = "mnist-sgld") -> Document:
        """A preset's model on MNIST at a constant step size, submitted over HTTP, not scored."""
        spec = {
            "preset": preset,
            "data": {"batch_size": BATCH_SIZE},
            "prior": {"scale": PRIOR_SCALE},
            "sampler": {"step_size": STEP_SIZE},
            "run": {"steps": steps, "burn_in": 0, "thin": thin, "device": self._device},
        }
        job_id = self.client.submit(spec)["id"]
        while (job := self.client.job(job_id))["state"] in ("queued", "running"):
            if job["step"] == steps:
                with contextlib.suppress(ApiError):  # It may have ended meanwhile.
                    self.client.cancel(job_id)
            time.sleep(0.25)
        if job["step"] < steps:
            raise SystemExit(f"{job['error']}\n{self.client.logs(job['id'])}")
        environment = self.client.report(job["id"])["environment"]
        print(
            f"{environment.get('gpu', 'CPU')}, torch {environment['torch']}, {job['engine']} engine"
        )
        return job

    def write_problem(self, job: Document, draw: int) -> Path:
        """The job's scaled training data and one of its draws, for a peer to go on from."""
        saved = self.client.download(job["id"], self.folder / "draw", start=draw, stop=draw + 1)
        weights = {name: array[0, 0] for name, array in load_file(saved).items()}
        catalog = Catalog(self._settings.data_folder, self._settings.uploads_folder)
        splits = load_splits(Data(**job["spec"]["data"]), catalog)
        images = (splits.train.inputs - splits.scaling.mean[0]) / splits.scaling.deviation[0]
        np.savez(
            path := self.folder / "problem.npz",
            images=images.astype(np.float32),
            labels=splits.train.labels,
            settings=[BATCH_SIZE, STEP_SIZE, PRIOR_SCALE],
            **weights,
        )
        return path

    def run_peer(self, name: str, problem: Path, *arguments: str) -> Document:
        """In a process of its own, so that no library's allocator or threads touch another's."""
        script = Path(__file__).parent / "peers" / f"{name}_sgld.py"
        output = subprocess.check_output(
            [sys.executable, script, problem, self._device, *arguments]
        )
        return json.loads(output.splitlines()[-1])


@contextlib.contextmanager
def open_bench(device: str) -> Iterator[Bench]:
    """The home is temporary, under TMPDIR. The data comes from where bnode usually finds it."""
    with tempfile.TemporaryDirectory() as folder:
        settings = replace(Settings.from_environment(), home=Path(folder))
        server = Server(settings, "127.0.0.1", 0)
        with server.in_background(), Client(server.url, server.token) as client:
            yield Bench(client, settings, device)
