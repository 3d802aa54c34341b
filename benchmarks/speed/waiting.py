"""How long a user waits on an idle server, from the submission of a job to its report."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.harness import Bench, Document, open_bench
from benchmarks.speed.table import Row
from benchmarks.targets.jobs import finish

REPEATS = 5
PRESETS = ("mnist-sgld", "mnist-odenet")
# In which the server starts its next worker, as it would have between a user's jobs.
IDLE_SECONDS = 8
JOB = {
    "data": {"dataset": "digits"},
    "model": {"layers": [{"type": "flatten"}, {"type": "dense", "units": 10}]},
    "run": {"steps": 40},
}
SAMPLERS = {"the default sampler": {}, "sgld": {"sampler": {"type": "sgld"}}}


def presets(bench: Bench) -> Iterator[Row]:
    """In a new home, whose first job of each kind compiles its kernels."""
    # NVRTC has a cache of its own, outside the home.
    with (
        patch.dict(os.environ, CUDA_CACHE_DISABLE="1"),
        open_bench(bench.device, fresh=True) as new,
    ):
        for preset in PRESETS:
            first, again = (_seconds_when_idle(new, {"preset": preset}) for _ in range(2))
            yield Row(f"`{preset}`", [again])
            yield Row(f"`{preset}`, compiling its kernels", [first])


def small_job(bench: Bench) -> Iterator[Row]:
    """Beside the import of torch alone. An untimed run of each goes first, to fill the caches."""
    yield Row("import torch", [_seconds_to_import() for _ in range(1 + REPEATS)][1:])
    for name, sampler in SAMPLERS.items():
        seconds = [_seconds_when_idle(bench, JOB | sampler) for _ in range(1 + REPEATS)]
        yield Row(f"40 steps of one dense layer, with {name}", seconds[1:])


def _seconds_when_idle(bench: Bench, spec: Document) -> float:
    time.sleep(IDLE_SECONDS)
    return finish(bench, spec).seconds


def _seconds_to_import() -> float:
    """In a new process, without the time that it takes to start and to end."""
    code = "import time; at = time.monotonic(); import torch; print(time.monotonic() - at)"
    return float(subprocess.check_output([sys.executable, "-c", code]))
