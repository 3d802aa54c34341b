"""How long a user waits for a small job on an idle server, beside the import of torch alone."""

import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import Bench
from benchmarks.speed.table import Row
from benchmarks.targets.jobs import finish

REPEATS = 5
# In which the server starts its next worker, as it would have between a user's jobs.
IDLE_SECONDS = 6
JOB = {
    "data": {"dataset": "digits"},
    "model": {"layers": [{"type": "flatten"}, {"type": "dense", "units": 10}]},
    "run": {"steps": 40},
}
SAMPLERS = {"the default sampler": {}, "sgld": {"sampler": {"type": "sgld"}}}


def small_job(bench: Bench) -> Iterator[Row]:
    """From submission to report. An untimed run of each goes first, to fill the caches."""
    yield Row("import torch", [_seconds_to_import() for _ in range(1 + REPEATS)][1:])
    for name, sampler in SAMPLERS.items():
        seconds = []
        for _ in range(1 + REPEATS):
            time.sleep(IDLE_SECONDS)
            seconds.append(finish(bench, JOB | sampler).seconds)
        yield Row(f"40 steps of one dense layer, with {name}", seconds[1:])


def _seconds_to_import() -> float:
    """In a new process, without the time that it takes to start and to end."""
    code = "import time; at = time.monotonic(); import torch; print(time.monotonic() - at)"
    return float(subprocess.check_output([sys.executable, "-c", code]))
