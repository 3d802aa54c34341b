"""What keeping every step's draw costs, beside what the disk alone takes to hold as many bytes."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import Bench
from benchmarks.speed.cases import WARM_STEPS
from benchmarks.speed.steps import REPEATS, timed
from benchmarks.speed.table import Row
from bnode.training.writing.writer import BUFFERS, SHARD_BYTES

WINDOW = 1000


def compare(bench: Bench) -> Iterator[Row]:
    steps = WARM_STEPS + REPEATS * WINDOW
    for side, thin in ("keeping only the last draw", steps), ("keeping every draw", 1):
        job = bench.run_job(steps, thin)
        yield timed(bench, job, side, WARM_STEPS + 1)
        draws = bench.folder / "jobs" / job["id"] / "draws"
        draw_bytes = sum(path.stat().st_size for path in draws.iterdir()) / job["draws"]
        bench.client.delete(job["id"])
    files = round(WINDOW * draw_bytes / SHARD_BYTES)
    seconds = [_seconds_a_byte(bench.folder / f"raw-{n}", files) for n in range(REPEATS)]
    note = f"{1e-9 / sorted(seconds)[REPEATS // 2]:.2f} GB/s"
    yield Row("write and fsync alone", [draw_bytes * each for each in seconds], note=note)


def _seconds_a_byte(folder: Path, files: int) -> float:
    """In files of a shard's size, as many at once as bnode writes."""
    content = os.urandom(SHARD_BYTES)
    folder.mkdir()

    def write(number: int) -> None:
        with (folder / str(number)).open("wb") as file:
            file.write(content)
            os.fsync(file.fileno())

    started = time.perf_counter()
    with ThreadPoolExecutor(BUFFERS) as writers:
        list(writers.map(write, range(files)))
    return (time.perf_counter() - started) / (files * SHARD_BYTES)
