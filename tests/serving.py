"""A real `bnode serve` process, and small jobs for it."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import httpx
import psutil
from safetensors.numpy import load_file

from bnode.client import Client
from bnode.service.server import Server
from bnode.service.settings import Settings

COMMAND = [sys.executable, "-P", "-m", "bnode.client"]

SMALL_JOB = {
    "name": "small",
    "data": {"dataset": "digits", "batch_size": 32},
    "model": {
        "layers": [
            {"type": "conv", "channels": 4, "kernel": 3, "activation": "relu"},
            {"type": "max_pool", "size": 4},
            {"type": "flatten"},
            {"type": "dense", "units": 16},
            {"type": "ode", "field": [{"type": "dense", "units": 16, "activation": "tanh"}]},
            {"type": "dense", "units": 10},
        ]
    },
    "prior": {"scale": 0.3},
    "sampler": {"type": "sgld", "step_size": 0.05},
    "run": {"steps": 200, "burn_in": 100, "thin": 10, "seed": 3, "device": "cpu"},
}
LINEAR_JOB = SMALL_JOB | {
    "model": {
        "layers": [
            {"type": "max_pool", "size": 4},
            {"type": "flatten"},
            {"type": "dense", "units": 10},
        ]
    }
}
ENDLESS_JOB = SMALL_JOB | {"run": {"steps": 10**7, "burn_in": 0, "thin": 5, "device": "cpu"}}


def until(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def worker_after_progress(server, job_id):
    """The job's worker, once it has made a checkpoint of its own."""
    before = server.client.job(job_id)["checkpoint_step"]
    job = until(lambda: (job := server.client.job(job_id))["checkpoint_step"] != before and job)
    assert job["state"] == "running"
    return psutil.Process(job["worker"]["pid"])


def results_of(server, job_id, folder):
    """Every byte of a job's draws, their steps, and every chain's losses."""
    draws = load_file(server.client.download(job_id, folder / job_id))
    steps = server.http.get(f"/v1/jobs/{job_id}/samples").json()["steps"]
    losses = b"".join(server.client.metrics_csv(job_id, ["loss"]))
    return {name: array.tobytes() for name, array in draws.items()}, steps, losses


@contextlib.contextmanager
def idle_server(home, port=0, **settings):
    """In this process, and with no scheduler, so that its jobs stay queued."""
    server = Server(replace(Settings.from_environment(home), **settings), "127.0.0.1", port)
    headers = {"Authorization": f"Bearer {server.token}"}
    with (
        server.in_background(scheduling=False),
        Client(server.url, server.token) as client,
        httpx.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as http,
    ):
        yield SimpleNamespace(home=home, url=server.url, client=client, http=http)


class LiveServer:
    def __init__(self, home, **environment):
        self.home = home
        self._environment = {"OMP_NUM_THREADS": "1"} | environment

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        """Workers outlive their server by design, so those that it started are ended here."""
        if self.process.poll() is not None:
            self.start()
        running = [job for job in self.client.jobs(state="running") if job["worker"]]
        self.stop()
        for job in running:
            with contextlib.suppress(psutil.Error):
                # The number may have gone to another process since.
                worker = psutil.Process(job["worker"]["pid"])
                if worker.environ().get("BNODE_HOME") == str(self.home.resolve()):
                    worker.kill()

    def start(self, port=0):
        self.process = subprocess.Popen(
            [*COMMAND, "serve", "--port", str(port), "--home", self.home],
            env=os.environ | self._environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        with self.process.stdout as banner:
            self.url = banner.readline().split()[2]
        self.token = self._environment.get("BNODE_TOKEN") or (self.home / "token").read_text()[:-1]
        self.client = Client(self.url, self.token)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self.http.get("/healthz").raise_for_status()

    def stop(self):
        self.process.terminate()
        self.process.wait(timeout=30)
        self.client.close()
        self.http.close()

    def run(self, spec):
        return self.client.wait(self.client.submit(spec)["id"], timeout=240)

    def start_drawing(self, spec=ENDLESS_JOB):
        """Submits a job, and returns it once it has stored a draw."""
        job_id = self.client.submit(spec)["id"]
        return until(lambda: (job := self.client.job(job_id))["draws"] and job)

    def command(self, *arguments, cwd=None):
        """Runs `bnode` against this server, which finds the token in the home."""
        environment = os.environ | {"BNODE_URL": self.url, "BNODE_HOME": str(self.home)}
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            env=environment,
            cwd=cwd,
            capture_output=True,
            text=True,
        )
