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
from bnode.data.splits import Splits, load_splits
from bnode.service.server import Server
from bnode.service.settings import Settings
from bnode.spec.dataset import Data
from bnode.spec.document import merge
from bnode.spec.home import make_private

Document = dict[str, Any]

BATCH_SIZE = 128
STEP_SIZE = 0.1
PRIOR_SCALE = 1.0
REFERENCE_JOB = {
    "preset": "mnist-sgld",
    "data": {"batch_size": BATCH_SIZE},
    "prior": {"scale": PRIOR_SCALE},
    "sampler": {"step_size": STEP_SIZE},
}


class Bench:
    def __init__(self, client: Client, settings: Settings, device: str) -> None:
        self.client, self.folder = client, settings.home
        self.catalog = Catalog(settings.data_folder, settings.uploads_folder)
        self.device, self.machine = device, ""

    def run_job(self, steps: int, thin: int, **changes: Any) -> Document:
        """By default the reference model on MNIST. It is submitted over HTTP, and not scored."""
        run = {"steps": steps, "burn_in": 0, "thin": thin, "device": self.device}
        job_id = self.client.submit(merge(REFERENCE_JOB | {"run": run}, changes))["id"]
        while (job := self.client.job(job_id))["state"] in ("queued", "running"):
            if job["step"] == steps:
                with contextlib.suppress(ApiError):  # It may have ended meanwhile.
                    self.client.cancel(job_id)
            time.sleep(0.25)
        if job["step"] < steps:
            raise SystemExit(f"{job['error']}\n{self.client.logs(job['id'])}")
        environment = self.client.report(job["id"])["environment"]
        processor = environment.get("gpu", f"{environment['cpu_threads']} CPU threads")
        self.machine = f"{processor}, torch {environment['torch']}"
        return job

    def splits(self, job: Document) -> Splits:
        return load_splits(Data(**job["spec"]["data"]), self.catalog)

    def download(self, job: Document, draws: range) -> Path:
        path = self.folder / f"{job['id']}.safetensors"
        return self.client.download(job["id"], path, start=draws.start, stop=draws.stop)

    def write_problem(self, job: Document, posterior: Path) -> Path:
        """The job's layers, scaled training data and some draws, for a peer to go on from."""
        splits = self.splits(job)
        mean, deviation = (np.reshape(part, (-1, 1, 1)) for _, part in splits.scaling)
        step_size = self.client.metrics(job["id"], ["step_size"], stop=2)["values"]["step_size"][0]
        images = (splits.train.inputs[:] - mean) / deviation
        np.savez(
            path := self.folder / "problem.npz",
            images=images.astype(np.float32),
            labels=splits.train.labels,
            settings=[job["spec"]["data"]["batch_size"], step_size, PRIOR_SCALE],
            model=json.dumps(job["spec"]["model"]["layers"]),
            **load_file(posterior),
        )
        return path

    def run_peer(
        self, name: str, problem: Path, *arguments: str, python: str = sys.executable
    ) -> Document:
        """In a process of its own, so that no library's allocator or threads touch another's."""
        script = Path(__file__).parent / "peers" / f"{name}.py"
        output = subprocess.check_output([python, script, problem, self.device, *arguments])
        return json.loads(output.splitlines()[-1])


@contextlib.contextmanager
def open_bench(device: str, *, fresh: bool = False) -> Iterator[Bench]:
    """The home is temporary, under TMPDIR. Data is in its usual place.

    So are compiled kernels, unless the home is to be as `fresh` as a new user's.
    """
    with tempfile.TemporaryDirectory() as folder:
        usual = Settings.from_environment()
        make_private(usual.home)
        (kernels := usual.home / "kernels").mkdir(exist_ok=True)
        if not fresh:
            Path(folder, "kernels").symlink_to(kernels)
        settings = replace(usual, home=Path(folder))
        server = Server(settings, "127.0.0.1", 0)
        with server.in_background(), Client(server.url, server.token) as client:
            yield Bench(client, settings, device)
