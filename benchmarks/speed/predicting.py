"""100 draws over 10,000 images, from a downloaded posterior, beside a loop with torchdiffeq."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch
from numpy.typing import NDArray

from benchmarks.harness import Bench
from benchmarks.speed.cases import WARM_STEPS
from benchmarks.speed.errors import Exact
from benchmarks.speed.table import Row
from bnode import posterior

DRAWS, IMAGES, CHECKED = 100, 10_000, 128
REPEATS = 3


def compare(bench: Bench) -> Iterator[Row]:
    job = bench.run_job(WARM_STEPS + 10 * DRAWS, 1, run={"burn_in": WARM_STEPS})
    images = bench.splits(job).train.inputs[:IMAGES]
    saved = bench.download(job, range(DRAWS))
    exact = Exact(saved, images[:CHECKED], bench.device)
    calls = bench.client.metrics(job["id"], start=WARM_STEPS)["values"]["nfe"][:DRAWS]
    _predict(saved, images, bench.device, 1)
    ours = _predict(saved, images, bench.device, REPEATS)
    yield ours._replace(calls=sum(calls) / DRAWS, error=exact.our_error)

    peer = bench.run_peer("torch_predict", bench.write_problem(job, saved), str(IMAGES))
    error = exact.error(peer["logits"])
    yield Row(f"torchdiffeq {peer['version']}", peer["seconds"], peer["calls"], error)

    tenfold = _predict(bench.download(job, range(10 * DRAWS)), images, bench.device, 1)
    yield tenfold._replace(side="bnode, 10 times the draws")
    bench.client.delete(job["id"])


def _predict(saved: Path, images: NDArray, device: str, repeats: int) -> Row:
    seconds, on_gpu = [], device == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(repeats):
        started = time.perf_counter()
        posterior.load(saved).predict(images, device=device)
        seconds.append(time.perf_counter() - started)
    note = f"GPU peak {torch.cuda.max_memory_allocated() / 1e6:.0f} MB" if on_gpu else ""
    return Row("bnode", seconds, note=note)
