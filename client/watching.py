"""Follows a job to its end, through any restart of its server."""

import time
from http import HTTPStatus

from rich.console import Console

from bnode.client import display
from bnode.client.api import Client
from bnode.client.documents import ACTIVE_STATES, Document, Event, Job
from bnode.client.errors import ApiError, ClientError, DisconnectedError
from bnode.client.progress import StepBar, step_bar
from bnode.client.readings import CURVE_POINTS, in_a_line, with_curves

RETRY_SECONDS = 0.5
CURVE_SECONDS = 1
# So that the curves of a long job take at most a fifth of the server's time.
REST_FACTOR = 4
# A proxy's answers when the server is away, and the server's when its database is.
OUTAGES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Watcher:
    """Shows each of a job's events once, however many streams they come in."""

    def __init__(self, client: Client, job: Job, screen: Console, bar: StepBar) -> None:
        self._client, self._job, self._screen, self._bar = client, job, screen, bar
        self._progress: Document = {"step": 0, "total_steps": job["total_steps"], "metrics": {}}
        self._state, self._seen, self._curves_due = job["state"], 0, 0.0

    def show_stream(self) -> None:
        for event in self._client.events(self._job["id"], after=self._seen):
            self._seen = event.id
            self._show(event)

    def _show(self, event: Event) -> None:
        if event.kind == "warning":
            display.show_warnings(self._screen, [event.data["message"]])
        elif event.kind == "state":
            self._state = event.data["state"]
            if reason := event.data.get("reason"):
                self._screen.print(f"It was queued again. {reason}")
        elif event.kind == "progress":
            self._progress = event.data
        step, total, latest = (self._progress[key] for key in ("step", "total_steps", "metrics"))
        if not self._bar.is_live:
            self._bar.show(self._state, step, total, in_a_line(latest))
            return
        self._bar.show(self._state, step, total, f"{self._progress.get('draws', 0):,} draws")
        if step and (started := time.monotonic()) >= self._curves_due:
            history = self._client.metrics(self._job["id"], points=CURVE_POINTS)
            self._bar.show_below(with_curves(latest, history))
            took = time.monotonic() - started
            self._curves_due = started + took + max(CURVE_SECONDS, REST_FACTOR * took)


def follow(client: Client, job_id: str, patience_seconds: float) -> Job:
    """The job once it has ended. A server that stops answering is waited for, for that long."""
    job, screen = client.job(job_id), display.console(stderr=True)
    screen.print(f"Job {job['id']}: {job['name']}")
    if job["waiting_for"]:
        screen.print(f"It waits for {job['waiting_for']}")
    with step_bar(screen) as bar:
        watcher = Watcher(client, job, screen, bar)
        while True:
            try:
                watcher.show_stream()
                if (job := client.job(job_id))["state"] not in ACTIVE_STATES:
                    return job
            except ClientError as error:
                if not _is_outage(error):
                    raise
                _await_server(client, job_id, screen, patience_seconds)
            time.sleep(RETRY_SECONDS)


def _await_server(client: Client, job_id: str, screen: Console, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    if seconds:
        screen.print(f"Lost the server. Trying again for {seconds:g} s.", style="yellow")
    while time.monotonic() < deadline:
        try:
            client.job(job_id)
        except ClientError as error:
            if not _is_outage(error):
                raise
            time.sleep(RETRY_SECONDS)
        else:
            screen.print("The server is back.")
            return
    raise ClientError("The server stopped. The job goes on: watch it when the server is back.")


def _is_outage(error: ClientError) -> bool:
    if isinstance(error, ApiError):
        return error.status in OUTAGES
    return isinstance(error, DisconnectedError)
