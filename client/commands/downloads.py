"""The commands that save what a job has made."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bnode.client import display
from bnode.client.api import Client
from bnode.client.commands.arguments import Chains, FirstDraw, JobId, Output, StopDraw, Thin
from bnode.client.partial_file import partial_file

app = typer.Typer()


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
    display.announce_download(saved)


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
    display.console().print(f"Saved the metrics to {output}.")
