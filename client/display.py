"""What the command prints. Results go to standard output; progress and warnings to the other."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from bnode.client.api import Client
from bnode.client.documents import Document, Job, Report
from bnode.client.errors import ClientError
from bnode.client.report_display import show_parameters, show_scores, show_verdict, unsaid_warnings
from bnode.service.redaction import printable_lines


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable_lines(text), **options)


def console(*, stderr: bool = False) -> Console:
    """With markup and control codes off, since names and messages are users' text."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_warnings(screen: Console, warnings: Iterable[str]) -> None:
    for warning in warnings:
        screen.print(f"Warning: {warning}", style="yellow")


def conclude(client: Client, job: Job) -> None:
    """Shows the scores and verdict of a job that has ended, or raises why it has none."""
    if job["state"] != "succeeded":
        raise ClientError(job["error"] or f"The job was cancelled at step {job['step']}.")
    _show_result(job, client.report(job["id"]))


def announce_download(path: Path) -> None:
    console().print(f"Saved the draws to {path} ({decimal(path.stat().st_size)}).")


def in_each_chain(spec: Document) -> str:
    """The words to follow a job's count of draws, which is that of one chain."""
    chains = spec["sampler"]["chains"]
    return f" in each of {chains} chains" if chains > 1 else ""


def _show_result(job: Job, report: Report) -> None:
    screen = console()
    engine = f" with the {job['engine']} engine" if job["engine"] else ""
    kept = f"{job['draws']} draws{in_each_chain(job['spec'])}"
    screen.print(f"Took {job['step']} steps on {job['device']}{engine}; kept {kept}.")
    show_scores(screen, report)
    show_parameters(screen, report)
    show_warnings(screen, unsaid_warnings(report))
    show_verdict(screen, report)


def show_jobs(jobs: Sequence[Job]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("id", "state", "step", "draws", "device", "engine"):
        table.add_column(title, no_wrap=True)
    table.add_column("name", overflow="fold")
    for job in jobs:
        steps = f"{job['step']}/{job['total_steps']}"
        cells = job["id"], job["state"], steps, str(job["draws"]), job["device"], job["engine"]
        table.add_row(*cells, job["name"])
    screen = console()
    screen.print(table, soft_wrap=False)
    for job in jobs:
        if job["waiting_for"]:
            screen.print(f"Job {job['id']} waits for {job['waiting_for']}")
