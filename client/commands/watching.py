"""`bnode run` and `bnode watch`, which follow a job to its end through restarts of its server."""

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from bnode.client.api import Client
from bnode.client.commands.arguments import (
    Home,
    JobId,
    Output,
    Overrides,
    Spec,
    load_spec,
)
from bnode.client.commands.jobs import in_each_chain
from bnode.client.commands.results import announce_download, show_report
from bnode.client.connecting import own_server
from bnode.client.display import StepBar, console, show_warnings
from bnode.client.documents import ACTIVE_STATES, Document, Event, Job, Metrics
from bnode.client.download import format_suffix
from bnode.client.errors import ClientError
from bnode.posterior.showing.text import in_words
from bnode.service.redaction import printable

RETRY_SECONDS = 0.5
SERVER_STOPPED = "The server stopped. The job goes on: watch it when the server is back."
CURVE_POINTS, CURVE_SECONDS = 40, 1
# So that the curves of a long job take at most a fifth of the server's time.
REST_FACTOR = 4
# Of these kinds' many metrics the chief ones are shown, and of any other kind's all.
BUILT_IN_TASKS = ("network", "dynamics")
# The full block is left out, since it would run into the row above.
LEVELS = "▁▂▃▄▅▆▇"

Latest = Mapping[str, float | None]
"""The latest value of each metric, which is None if it is not finite."""
Formats = dict[str, tuple[str, Callable[[float], str]]]
"""The metrics to show, in order, each with its title and the function that writes its value."""


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if round(seconds, 3) >= 1 else f"{1000 * seconds:.3g} ms"


def _size(size_bytes: float) -> str:
    return decimal(int(size_bytes))


FIT: Formats = {
    "loss": ("loss", "{:.3f}".format),
    "validation_accuracy": ("validation accuracy", "{:.2%}".format),
    "validation_rmse": ("validation RMSE", "{:.4g}".format),
}
EFFORT: Formats = {
    "step_size": ("step size", "{:.3g}".format),
    "nfe": ("solver calls", "{:.1f}".format),
    "rejected_steps": ("solver rejections", "{:.0f}".format),
    "step_seconds": ("time a step", _duration),
    "gpu_peak_bytes": ("GPU memory", _size),
    "host_rss_bytes": ("host memory", _size),
}


app = typer.Typer()


@app.command()
def run(spec: Spec, overrides: Overrides = None, output: Output = None, home: Home = None) -> None:
    """Run one job on a server of its own, show its progress and scores, and save its draws."""
    document = load_spec(spec, overrides)
    if output:  # Checked now, so that a mistake does not come to light once the job has run.
        format_suffix(output)
        if not os.access(folder := output.parent, os.W_OK):
            raise ClientError(f"Cannot write to the folder {folder}: choose another --output.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with own_server(home, scheduling=True) as client:
        job_id = client.submit(document)["id"]
        try:
            job = follow(client, job_id, reconnect_seconds=0)
        except KeyboardInterrupt:
            console(stderr=True).print("Cancelling the job.")
            client.cancel(job_id)
            job = client.wait(job_id)
        try:
            _show_result(client, job)
        finally:
            if job["draws"]:
                announce_download(client.download(job_id, output, progress=True))


@app.command()
def watch(
    job_id: JobId,
    reconnect_seconds: Annotated[
        int, typer.Option(min=0, max=10**9, help="How long to wait for a server that has gone.")
    ] = 600,
) -> None:
    """Show a job live, then its scores and verdict. Interrupting leaves the job running."""
    with Client() as client:
        _show_result(client, follow(client, job_id, reconnect_seconds))


def follow(client: Client, job_id: str, reconnect_seconds: float) -> Job:
    """Shows a job's progress, and gives the job once it has ended."""
    job, screen = client.job(job_id), console(stderr=True)
    screen.print(f"Job {job['id']}: {job['name']}")
    if job["waiting_for"]:
        screen.print(f"It waits for {job['waiting_for']}")
    with StepBar(screen) as bar:
        view, give_up_at = _LiveView(client, job, bar), None
        while True:
            try:
                if give_up_at is not None:
                    client.job(job_id)
                    screen.print("The server is back.")
                    give_up_at = None
                for event in client.events(job_id, after=view.last_event_id):
                    view.show(event)
                if (job := client.job(job_id))["state"] not in ACTIVE_STATES:
                    return job
            except ClientError as error:
                if not error.is_outage:
                    raise
                if give_up_at is None and reconnect_seconds:
                    give_up_at = time.monotonic() + reconnect_seconds
                    notice = f"Lost the server. Trying again for {reconnect_seconds:g} s."
                    screen.print(notice, style="yellow")
                elif give_up_at is None or time.monotonic() > give_up_at:
                    raise ClientError(SERVER_STOPPED) from None
            time.sleep(RETRY_SECONDS)


class _LiveView:
    """Keeps a job's bar and curves up to date with its events."""

    def __init__(self, client: Client, job: Job, bar: StepBar) -> None:
        self._client, self._job_id, self._bar = client, job["id"], bar
        self._built_in = job["spec"].get("task", "network") in BUILT_IN_TASKS
        self._progress: Document = {"step": 0, "total_steps": job["total_steps"], "metrics": {}}
        self._state, self._curves_due = job["state"], 0.0
        self.last_event_id = 0

    def show(self, event: Event) -> None:
        self.last_event_id = event.id
        if event.kind == "warning":
            show_warnings([event.data["message"]], self._bar.console)
        elif event.kind == "state":
            self._state = event.data["state"]
            if reason := event.data.get("reason"):
                self._bar.console.print(f"It was queued again. {reason}")
        elif event.kind == "progress":
            self._progress = event.data
        step, total, latest = (self._progress[key] for key in ("step", "total_steps", "metrics"))
        others = {} if self._built_in else other_metrics(latest)
        if self._bar.disable:
            self._bar.show(self._state, step, total, metrics_line(latest, others))
            return
        self._bar.show(self._state, step, total, f"{self._progress.get('draws', 0):,} draws")
        if step and (started := time.monotonic()) >= self._curves_due:
            history = self._client.metrics(self._job_id, points=CURVE_POINTS)
            self._bar.below = metrics_table(latest, others, history)
            took = time.monotonic() - started
            self._curves_due = started + took + max(CURVE_SECONDS, REST_FACTOR * took)


def _show_result(client: Client, job: Job) -> None:
    """Shows the scores and verdict of a job that has ended, or raises why it has none."""
    if job["state"] != "succeeded":
        raise ClientError(job["error"] or f"The job was cancelled at step {job['step']}.")
    report = client.report(job["id"])
    engine = f" with the {job['engine']} engine" if job["engine"] else ""
    kept = f"{job['draws']} draws{in_each_chain(job['spec'])}"
    console().print(f"Took {job['step']} steps on {job['device']}{engine}; kept {kept}.")
    show_report(report)


def other_metrics(latest: Latest) -> Formats:
    """Formats for the metrics that have none above, for a kind of job that brings its own."""
    names = (name for name in latest if name not in FIT | EFFORT and not name.startswith("gpu_"))
    return {name: (printable(in_words(name)), "{:.4g}".format) for name in names}


def metrics_line(latest: Latest, others: Formats) -> str:
    memory = {"host_rss_bytes": ("RAM", _size)}
    if "gpu_peak_bytes" in latest:
        memory = {"gpu_peak_bytes": ("GPU", _size)}
    pace: Formats = {"step_seconds": ("", lambda seconds: f"{_duration(seconds)}/step")}
    return "  ".join(
        f"{title} {write(value)}".strip()
        for name, (title, write) in {**FIT, **others, **pace, **memory}.items()
        if (value := latest.get(name)) is not None
    )


def metrics_table(latest: Latest, others: Formats, history: Metrics) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(justify="right", min_width=9, no_wrap=True)
    table.add_column(style="cyan", overflow="crop")
    for name, (title, write) in (FIT | others | EFFORT).items():
        if (value := latest.get(name)) is not None:
            # What matters in memory is its peaks, which a bucket's mean would hide.
            peaks = history.get("high") if name.endswith("_bytes") else None
            curve = sparkline((peaks or history["values"]).get(name, []))
            table.add_row(title, write(value), Text(curve))
    return table


def sparkline(values: Sequence[float | None]) -> str:
    """A character for each value, on a scale that includes zero, so what is flat looks flat."""
    known = [value for value in values if value is not None]
    low, high = min([0, *known]), max([0, *known])
    scale = (len(LEVELS) - 1) / (high - low) if high > low else 0
    return "".join(
        " " if value is None else LEVELS[round((value - low) * scale)] for value in values
    )
