"""The commands that show or save what a job has made: its report, draws and metrics."""

import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Column

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, JobId, Output, StopDraw, Thin
from bnode.client.display import console, show_facts, show_json, show_table, show_warnings
from bnode.client.documents import ACTIVE_STATES, Report, Verdict
from bnode.client.errors import ClientError
from bnode.client.partial_file import partial_file
from bnode.posterior.showing import text

STYLES = {"converged": "bold green", "poor_fit": "bold red"}

app = typer.Typer()


@app.command()
def report(
    job_id: JobId,
    as_json: AsJson = False,
    as_html: Annotated[
        bool, typer.Option("--html", help="Save it as one page, with its figures.")
    ] = False,
    file: Annotated[
        Path | None, typer.Argument(dir_okay=False, help="For --html. Default: JOB_ID.html.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="The same as FILE.")
    ] = None,
) -> None:
    """Show a job's scores, its diagnostics and the verdict on it, also while it runs."""
    if (output := output or file) and not as_html:
        raise ClientError("Only a page is saved to a file: add --html.")
    with Client() as client:
        found, spec = client.report(job_id), client.job(job_id)["spec"]
    if as_json:
        show_json(found)
        return
    if found["scores"] is None and found["verdict"] is None:
        raise ClientError(
            "The job has no report yet: the first comes some seconds after its first draw."
            if found["state"] in ACTIVE_STATES
            else f"The job ended as {found['state']} before it had a report."
        )
    if as_html:
        from bnode.posterior.showing.page import page  # Slow to import.

        _write(
            output := output or Path(f"{found['id']}.html"),
            [page(found, found["name"], spec).encode()],
        )
        console().print(f"Saved the report to {output}.")
        return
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
    observations: Annotated[
        int | None, typer.Option(min=0, help="For .nc: how many of the fitted ones to include.")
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
            observations=observations,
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
    tensorboard: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write TensorBoard's logs here instead.")
    ] = None,
) -> None:
    """Write a job's metrics as CSV, with a row for each step of each chain."""
    with Client() as client:
        if tensorboard:
            run = client.metrics_tensorboard(
                job_id, tensorboard, name, chains=chain, start=start, stop=stop
            )
            console().print(
                f"Saved the metrics to {run}, for `tensorboard --logdir {tensorboard}`."
            )
            return
        table = client.metrics_csv(job_id, name, chains=chain, start=start, stop=stop)
        if output is None:
            sys.stdout.buffer.writelines(table)
            return
        _write(output, table)
    console().print(f"Saved the metrics to {output}.")


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with partial_file(path) as partial:
        partial.begin()
        partial.file.writelines(chunks)
        partial.finish()


def show_report(report: Report, *, details: bool = False) -> None:
    """Prints scores, parameters, warnings and the verdict. `details` adds the diagnostics."""
    show_facts(text.scores(report, details=details))
    if parameters := list(text.parameters(report)):
        figures = (Column(title, justify="right") for title in text.SUMMARY_TITLES)
        show_table([Column("parameter", overflow="fold"), *figures], parameters)
    if details:
        show_facts(text.checks(report))
    show_warnings(text.warnings_beside_verdict(report))
    if verdict := report["verdict"]:
        _show_verdict(verdict)


def _show_verdict(verdict: Verdict) -> None:
    screen, status = console(), verdict["status"]
    screen.print(f"\nVerdict: {text.in_words(status)}", style=STYLES.get(status, "bold yellow"))
    screen.print(textwrap.fill(verdict["summary"], screen.width))
    for finding in verdict["findings"]:
        for mark, words in (("- ", finding["message"]), ("  ", finding["advice"])):
            screen.print(textwrap.fill(mark + words, screen.width, subsequent_indent="  "))
