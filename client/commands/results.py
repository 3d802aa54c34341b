"""The commands that show or save what a job has made: its report, draws and metrics."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, JobId, Output, StopDraw, Thin
from bnode.client.display.console import console, show_json
from bnode.client.display.report import show_report
from bnode.client.documents import ACTIVE_STATES
from bnode.client.errors import ClientError
from bnode.client.partial_file import partial_file

app = typer.Typer()


@app.command()
def report(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's scores, its diagnostics and the verdict on it, also while it runs."""
    with Client() as client:
        found = client.report(job_id)
    if as_json:
        show_json(found)
        return
    if found["scores"] is None and found["verdict"] is None:
        raise ClientError(
            "The job has no report yet: the first comes some seconds after its first draw."
            if found["state"] in ACTIVE_STATES
            else f"The job ended as {found['state']} before it had a report."
        )
    console().print(f"Job {found['id']} ({found['state']}): {found['name']}")
    if scope := found["scope"]:
        console().print(scope["description"])
        if found["final"] and found["state"] != "succeeded":
            console().print("The job has been extended since, and this report leaves that out.")
    show_report(found, details=True)


@app.command()
def download(
    job_id: JobId,
    output: Output = None,
    chain: Chains = None,
    start: FirstDraw = None,
    stop: StopDraw = None,
    thin: Thin = None,
    parameter: Annotated[
        list[str] | None, typer.Option(help="Only this one, or layer (layers.7). Repeatable.")
    ] = None,
) -> None:
    """Save a job's draws as one file, also while it runs. Repeat it to resume a download."""
    with Client() as client:
        saved = client.download(
            job_id,
            output,
            chains=chain,
            start=start,
            stop=stop,
            thin=thin,
            parameters=parameter,
            progress=True,
        )
    announce_download(saved)


def announce_download(path: Path) -> None:
    console().print(f"Saved the draws to {path} ({decimal(path.stat().st_size)}).")


@app.command()
def metrics(
    job_id: JobId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Default: print it.")
    ] = None,
    name: Annotated[list[str] | None, typer.Option(help="Only this metric. Repeatable.")] = None,
    chain: Chains = None,
    start: Annotated[int | None, typer.Option(help="The first step, counting from 1.")] = None,
    stop: Annotated[int | None, typer.Option(help="The step to stop before.")] = None,
) -> None:
    """Write a job's metrics as CSV, with a row for each step of each chain."""
    with Client() as client:
        table = client.metrics_csv(job_id, name, chains=chain, start=start, stop=stop)
        if output is None:
            sys.stdout.buffer.writelines(table)
            return
        with partial_file(output) as partial:
            partial.begin()
            partial.file.writelines(table)
            partial.finish()
    console().print(f"Saved the metrics to {output}.")
