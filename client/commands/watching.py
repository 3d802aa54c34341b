"""`bnode run` and `bnode watch`, which follow a job to its end through restarts of its server."""

import os
import signal
import time
from typing import Annotated

import typer
from rich.console import Console

from bnode.client.api import Client
from bnode.client.commands.arguments import Home, JobId, Output, Overrides, Spec, load_spec
from bnode.client.commands.results import announce_download
from bnode.client.display.console import console, show_warnings
from bnode.client.display.jobs import show_totals
from bnode.client.display.metrics import metrics_line, metrics_table, other_metrics
from bnode.client.display.progress import StepBar
from bnode.client.display.report import show_report
from bnode.client.documents import ACTIVE_STATES, Document, Event, Job
from bnode.client.download import format_suffix
from bnode.client.errors import ClientError

RETRY_SECONDS = 0.5
CURVE_POINTS, CURVE_SECONDS = 40, 1
# So that the curves of a long job take at most a fifth of the server's time.
REST_FACTOR = 4
# Of these kinds' many metrics the chief ones are shown, and of any other kind's all.
BUILT_IN_TASKS = ("network", "dynamics")

app = typer.Typer()


@app.command()
def run(spec: Spec, overrides: Overrides = None, output: Output = None, home: Home = None) -> None:
    """Run one job on a server of its own, show its progress and scores, and save its draws."""
    document = load_spec(spec, overrides)
    if output:  # Checked now, so that a mistake does not come to light once the job has run.
        format_suffix(output)
        if not os.access(folder := output.parent, os.W_OK):
            raise ClientError(f"Cannot write to the folder {folder}: choose another --output.")
    from bnode.service.server import Server
    from bnode.service.settings import Settings

    server = Server(Settings.from_environment(home), "127.0.0.1", 0, spare=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server.in_background(), Client(server.url, server.token) as client:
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
        view = _LiveView(client, job, bar)
        while True:
            try:
                for event in client.events(job_id, after=view.last_event_id):
                    view.show(event)
                if (job := client.job(job_id))["state"] not in ACTIVE_STATES:
                    return job
            except ClientError as error:
                if not error.is_outage:
                    raise
                _await_server(client, job_id, reconnect_seconds, screen)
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


def _await_server(client: Client, job_id: str, seconds: float, screen: Console) -> None:
    deadline = time.monotonic() + seconds
    if seconds:
        screen.print(f"Lost the server. Trying again for {seconds:g} s.", style="yellow")
    while time.monotonic() < deadline:
        try:
            client.job(job_id)
        except ClientError as error:
            if not error.is_outage:
                raise
            time.sleep(RETRY_SECONDS)
        else:
            screen.print("The server is back.")
            return
    raise ClientError("The server stopped. The job goes on: watch it when the server is back.")


def _show_result(client: Client, job: Job) -> None:
    """Shows the scores and verdict of a job that has ended, or raises why it has none."""
    if job["state"] != "succeeded":
        raise ClientError(job["error"] or f"The job was cancelled at step {job['step']}.")
    report = client.report(job["id"])
    show_totals(job)
    show_report(report)
