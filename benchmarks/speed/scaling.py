"""How long a job takes to start, and what ten times the steps, draws or batch size do to it."""

import time
from collections.abc import Iterator

from benchmarks.harness import BATCH_SIZE, Bench
from benchmarks.speed.steps import timed
from benchmarks.speed.table import Row

STARTS = 3
STEPS, THIN = 2000, 100
# The first steps hold the capture of the graph.
UNTIMED_STEPS = 100


def starting(bench: Bench) -> Iterator[Row]:
    """Until a client can see the first step. An untimed job goes first, to fill the caches."""
    seconds = [_seconds_to_first_step(bench) for _ in range(1 + STARTS)]
    yield Row("submit to first step", seconds[1:])


def tenfold(bench: Bench) -> Iterator[Row]:
    for side, steps, thin, batch_size in (
        (f"{STEPS:,} steps, {STEPS // THIN} draws", STEPS, THIN, BATCH_SIZE),
        ("10 times the steps", 10 * STEPS, 10 * THIN, BATCH_SIZE),
        ("10 times the draws", STEPS, THIN // 10, BATCH_SIZE),
        ("10 times the batch size", STEPS, THIN, 10 * BATCH_SIZE),
    ):
        job = bench.run_job(steps, thin, data={"batch_size": batch_size})
        values = bench.client.metrics(job["id"], start=UNTIMED_STEPS)["values"]
        memory = {"GPU peak": "gpu_peak_bytes", "host": "host_rss_bytes"}
        note = (
            f"{key} {max(values[name]) / 1e6:,.0f} MB"
            for key, name in memory.items()
            if name in values
        )
        yield timed(bench, job, side, UNTIMED_STEPS + 1)._replace(note=", ".join(note))
        bench.client.delete(job["id"])


def _seconds_to_first_step(bench: Bench) -> float:
    client, started = bench.client, time.perf_counter()
    job = client.submit({"preset": "mnist-sgld", "run": {"device": bench.device, "epochs": 50}})
    while not job["step"]:
        if job["state"] not in ("queued", "running"):
            raise SystemExit(job["error"])
        time.sleep(0.02)
        job = client.job(job["id"])
    seconds = time.perf_counter() - started
    client.cancel(job["id"])
    client.wait(job["id"])
    return seconds
