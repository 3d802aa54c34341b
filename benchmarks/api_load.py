"""How the API answers with many jobs stored and many clients polling, and what it holds when idle.

    python -m benchmarks.api_load

A real `bnode serve` runs one job, of which the stored ones are copies, report and all.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import insert, select

from bnode.client import Client
from bnode.service.database import jobs, metrics
from bnode.service.database.tables import Job
from bnode.service.server import open_service
from bnode.service.settings import Settings

JOBS, CLIENTS, STEPS, POINTS, REPEATS = 10_000, 50, 1_000_000, 1000, 21
LOSS = np.random.default_rng(0).random(STEPS)
PEER_TABLE = "CREATE TABLE metric (name, step, value, PRIMARY KEY (name, step)) WITHOUT ROWID"
BARE_APP = """import fastapi, psutil, uvicorn
fastapi.FastAPI()
print(psutil.Process().memory_info().rss)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="How long the clients poll.")
    rounds = parser.parse_args().seconds
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as (server, url):
        settings = Settings.from_environment(Path(folder))
        with Client(url, settings.ensure_token()) as client:
            job = client.wait(client.submit({"preset": "digits-sgld", "run": {"steps": 100}})["id"])
            token = client.create_token("poller", read_only=True)["token"]
        if job["state"] != "succeeded":
            raise SystemExit(job["error"])
        ids = fill(settings, job["id"], reference_spec(url, token))
        idle_bytes = server.memory_info().rss
        report_polling(server, url, token, ids, rounds)
        report_thinning(server, url, token, job["id"], Path(folder))
        time.sleep(2)
        bare_bytes = int(subprocess.check_output([sys.executable, "-c", BARE_APP]))
        print(f"idle: {idle_bytes / 1e6:.0f} MB, and {server.memory_info().rss / 1e6:.0f} after")
        print(f"  an empty FastAPI app: {bare_bytes / 1e6:.0f} MB")


@contextmanager
def serving(home: Path) -> Iterator[tuple[psutil.Process, str]]:
    command = [sys.executable, "-P", "-m", "bnode.client", "serve", "--port", "0", "--home", home]
    # The home is temporary, and so must its database and store be.
    environment = {name: text for name, text in os.environ.items() if not name.startswith("BNODE_")}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().split()[2]
        finally:
            server.terminate()


def reference_spec(url: str, token: str) -> dict[str, object]:
    with Client(url, token) as client:
        return client.validate("mnist-sgld")["spec"]


def fill(settings: Settings, job_id: str, spec: dict[str, object]) -> list[str]:
    """Stores the copies, and gives the job itself a long metric."""
    ids = [f"{number:012x}" for number in range(JOBS - 1)]
    with closing(open_service(settings).database) as database, database.writing() as session:
        row = dict(session.execute(select(Job.__table__)).one()._mapping) | {"spec": spec}
        del row["number"]
        session.execute(insert(Job), [row | {"id": each} for each in ids])
        metrics.write(session, job_id, 1, {"loss": LOSS[None]})
        jobs.find(session, job_id).step = STEPS
    return ids


@contextmanager
def connected(url: str, token: str) -> Iterator[Callable[[str], bytes]]:
    """The standard library's client, which leaves most of the two cores to the server."""

    def get(path: str) -> bytes:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            if response.status != 200:
                raise SystemExit(response.read())
            return response.read()

    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        yield get


def report_polling(
    server: psutil.Process, url: str, token: str, ids: list[str], rounds: int
) -> None:
    def poll(seed: int) -> list[list[float]]:
        """Each request is timed from when it was due, so a slow server cannot ease its own load."""
        chance, waits = random.Random(seed), []
        with connected(url, token) as get:
            for second in range(rounds):
                paths = "/v1/jobs", f"/v1/jobs/{chance.choice(ids)}", "/healthz"
                waits.append([])
                for place, path in enumerate(paths):
                    due = start + second + phases[seed] + place / len(paths)
                    time.sleep(max(due - time.perf_counter(), 0))
                    get(path)
                    waits[-1].append(time.perf_counter() - due)
        return waits

    phases, start = np.random.default_rng(0).random(CLIENTS), time.perf_counter() + 1
    used = cpu_seconds(server)
    with ThreadPoolExecutor(CLIENTS) as pool:
        milliseconds = 1000 * np.concatenate(list(pool.map(poll, range(CLIENTS))))
    share = (cpu_seconds(server) - used) / rounds
    print(f"{JOBS:,} jobs; {CLIENTS} clients each ask for all three once a second")
    for name, waits in zip(("list of 100", "show", "/healthz"), milliseconds.T, strict=True):
        median, high, highest = np.percentile(waits, [50, 95, 99])
        print(f"  {name:<12} median {median:.1f} ms, 95th {high:.1f}, 99th {highest:.1f}")
    print(f"  the server used {share:.0%} of one core")


def report_thinning(server: psutil.Process, url: str, token: str, job_id: str, home: Path) -> None:
    path = f"/v1/jobs/{job_id}/metrics?names=loss&points={POINTS}"
    query = f"""SELECT avg(value), min(value), max(value) FROM metric WHERE name = 'loss'
        GROUP BY step / {STEPS // POINTS}"""
    with connected(url, token) as get, closing(sqlite3.connect(home / "peer.sqlite")) as peer:
        used = cpu_seconds(server)
        ours = timed(lambda: get(path))
        cpu = (cpu_seconds(server) - used) / REPEATS
        means = json.loads(get(path))["values"]["loss"]
        peer.execute(PEER_TABLE)
        with peer:
            peer.executemany("INSERT INTO metric VALUES ('loss', ?, ?)", enumerate(LOSS.tolist()))
        theirs = timed(lambda: peer.execute(query).fetchall())
        np.testing.assert_allclose(means, [row[0] for row in peer.execute(query)])
    print(f"{STEPS:,} steps to {POINTS:,} points")
    print(f"  over HTTP: {ours}; {1000 * cpu:.0f} ms of the server's CPU each")
    print(f"  a row for each step, in SQLite with no HTTP: {theirs}")


def timed(call: Callable[[], object]) -> str:
    milliseconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        call()
        milliseconds.append(1000 * (time.perf_counter() - started))
    return f"median {np.median(milliseconds):.0f} ms, most {max(milliseconds):.0f}"


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


if __name__ == "__main__":
    main()
