"""Runs whole jobs for the table, and puts their figures into words."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Bench, Document
from bnode.spec.document import merge

# In which the server starts its next worker, as it would have between a user's jobs.
WORKER_SECONDS = 4

Row = tuple[str, str, str, str]


class Finished(NamedTuple):
    job: Any
    report: Any
    seconds: float
    """From the submission to the report."""
    step_seconds: float
    """The mean over the second half of the run."""


def finish(
    bench: Bench, spec: Document, device: str | None = None, save_to: Path | None = None
) -> Finished:
    """The job is deleted, so its draws are lost unless there is a file to save them to."""
    client, started = bench.client, time.monotonic()
    job_id = client.submit(merge(spec, {"run": {"device": device or bench.device}}))["id"]
    while (job := client.job(job_id))["state"] in ("queued", "running"):
        time.sleep(0.05)
    if job["state"] != "succeeded":
        raise SystemExit(f"{job['error']}\n{client.logs(job_id)}")
    report, seconds = client.report(job_id), time.monotonic() - started
    pace = client.metrics(job_id, ["step_seconds"], points=2)["values"]["step_seconds"][-1]
    if save_to:
        client.download(job_id, save_to)
    client.delete(job_id)
    return Finished(job, report, seconds, pace)


def without_ode_blocks(spec: Document) -> Document:
    layers = [layer for layer in spec["model"]["layers"] if layer["type"] != "ode"]
    return spec | {"model": {"layers": layers}}


def spread(values: Sequence[float], form: str) -> str:
    """The mean, and then the least and the greatest."""
    mean, ends = sum(values) / len(values), f" ({min(values):{form}} to {max(values):{form}})"
    return f"{mean:{form}}{ends * (len(values) > 1)}"


def time_and_verdicts(runs: Iterable[Finished]) -> str:
    runs = list(runs)
    counts = Counter(run.report["verdict"]["status"] for run in runs)
    verdicts = ", ".join(f"{count} `{status}`" for status, count in counts.items())
    return f"{sum(run.seconds for run in runs) / len(runs):.0f} s; {verdicts}"
