"""Serves one large download in each format, and watches the memory of the server and its children.

python -m benchmarks.download_memory      (needs 10 GB of disk under TMPDIR, and no GPU)

BNODE_STORE_URL may name a store that no database has used yet.
"""

import argparse
import contextlib
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil
import xarray
from safetensors import safe_open

from bnode.client import Client
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import write_shard
from bnode.posterior.stores import Entry, Store
from bnode.service.database import draws, jobs
from bnode.service.database.tables import State
from bnode.service.scheduling.admission import admit
from bnode.service.server import open_service
from bnode.service.settings import Settings, job_files, shard_files
from bnode.spec.dataset import Scaling
from bnode.spec.network.resolve import examine

MEGABYTE = 1e6
CHUNK_BYTES = 1 << 20
SHARD_DRAWS = 40
# At 5 GB the first array alone passes 4 GiB, so that the last also lies beyond that.
MANIFEST = Manifest(
    chains=1,
    parameters={"weight": (300, 300), "other": (9_990,), "last": (10,)},
    input_shape=(1,),
    input_range=(0, 1),
    scaling=Scaling(mean=(0,), deviation=(1,)),
    classes=None,
)
READERS: dict[str, Callable[[Path], np.ndarray]] = {
    "safetensors": lambda path: safe_open(path, "numpy").get_tensor("last"),
    "npz": lambda path: np.load(path)["last"],
    "nc": lambda path: xarray.open_datatree(path)["posterior"]["last"].data,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        settings = Settings.from_environment(Path(folder))
        job_id, last = write_job(settings, options.gigabytes * 1e9)
        store = settings.store.within(shard_files(job_id))
        shards = sorted(store.entries())
        megabytes = sum(shard.size_bytes for shard in shards) / MEGABYTE
        print(f"{megabytes:,.0f} MB in {len(shards)} shards")
        print(f"{'':22}{'seconds':>9}{'CPU seconds':>13}{'rise in MB':>12}")
        measure("plain read", psutil.Process(), partial(read_files, store, shards))

        token = settings.ensure_token()
        fetches = [("GET", get, suffix) for suffix in READERS] + [("Client.download", save, "nc")]
        for name, fetch, suffix in fetches:
            target = settings.home / f"draws.{suffix}"
            with fresh_server(settings) as (server, url):
                measure(f"{name} {suffix}", server, partial(fetch, url, token, job_id, target))
            np.testing.assert_array_equal(READERS[suffix](target), last)
            target.unlink()
        settings.store.within(job_files(job_id)).clear()


def write_job(settings: Settings, size_bytes: float) -> tuple[str, np.ndarray]:
    """A job of random draws, and the values of its last parameter."""
    service, generator, last = open_service(settings), np.random.default_rng(0), []
    count = math.ceil(size_bytes / MANIFEST.draw_bytes)
    with contextlib.closing(service.database), service.database.writing() as session:
        resolved = examine({"preset": "digits-sgld"}, service.catalog.describe)
        job = jobs.submit(session, admit(resolved, service.hardware), "", None)
        job.manifest = MANIFEST.model_dump()
        jobs.finish(session, job, State.CANCELLED)
        store = settings.store.within(shard_files(job.id))
        for first in range(0, count, SHARD_DRAWS):
            steps = list(range(first + 1, min(first + SHARD_DRAWS, count) + 1))
            values = generator.random((1, len(steps), MANIFEST.parameter_count), np.float32)
            draws.add_shard(session, job, write_shard(store, MANIFEST, first, steps, values))
            last.append(values[..., MANIFEST.columns()["last"]])
    return job.id, np.concatenate(last, axis=1)


def read_files(store: Store, files: list[Entry]) -> None:
    for file in files:
        for start in range(0, file.size_bytes, CHUNK_BYTES):
            store.read(file.name, start, start + CHUNK_BYTES)


@contextlib.contextmanager
def fresh_server(settings: Settings) -> Iterator[tuple[psutil.Process, str]]:
    """One for each reading, so that none gains from the memory or the checksums of another."""
    command = [sys.executable, "-P", "-m", "bnode.client", "serve", "--port", "0"]
    with psutil.Popen([*command, "--home", settings.home], stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().split()[2].decode()
            httpx.get(f"{url}/healthz", timeout=60, trust_env=False).raise_for_status()
            yield process, url
        finally:
            process.terminate()


def get(url: str, token: str, job_id: str, target: Path) -> None:
    route = f"{url}/v1/jobs/{job_id}/samples{target.suffix}"
    headers = {"Authorization": f"Bearer {token}"}
    request = httpx.stream("GET", route, headers=headers, timeout=60, trust_env=False)
    with request as response, target.open("wb") as file:
        file.writelines(response.raise_for_status().iter_raw())


def save(url: str, token: str, job_id: str, target: Path) -> None:
    with Client(url, token) as client:
        client.download(job_id, target)


def measure(name: str, process: psutil.Process, action: Callable[[], None]) -> None:
    """Prints what the action costs a process and its children."""
    before = most = resident_bytes(process)
    started, used = time.perf_counter(), sum(process.cpu_times()[:4])
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(action)
        while not done.done():
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                most = max(most, resident_bytes(process))
            time.sleep(0.02)
    done.result()
    seconds, cpu_seconds = time.perf_counter() - started, sum(process.cpu_times()[:4]) - used
    print(
        f"{name:22}{seconds:9.1f}{cpu_seconds:13.1f}{(most - before) / MEGABYTE:12.0f}", flush=True
    )


def resident_bytes(process: psutil.Process) -> int:
    # psutil's own list of children scans every process, which would slow what is being measured.
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    children = [psutil.Process(int(pid)) for path in lists for pid in path.read_text().split()]
    # Until it has started its own program, a child shows its parent's memory.
    started = [child for child in children if child.cmdline() != process.cmdline()]
    return sum(one.memory_info().rss for one in (process, *started))


if __name__ == "__main__":
    main()
