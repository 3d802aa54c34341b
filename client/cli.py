"""The `bnode` command."""

import io
import json
import os
import signal
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from bnode.client import display
from bnode.client.api import ACTIVE_STATES, Client, Document
from bnode.client.errors import ClientError
from bnode.client.spec_file import read_spec
from bnode.service.settings import Settings, StartupError, token_from_environment

app = typer.Typer(
    help="Bayesian neural ODEs as a service. BNODE_URL and BNODE_TOKEN say which server to use.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

JobId = Annotated[str, typer.Argument(help="As `submit` and `jobs` print it.")]
Spec = Annotated[str, typer.Argument(help="A YAML or JSON file, or a preset such as mnist-sgld.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override one key, as in --set run.epochs=3.")
]
Home = Annotated[Path | None, typer.Option(help="Holds all state. Default: BNODE_HOME, ~/.bnode.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", dir_okay=False, help="Default: JOB_ID.safetensors."),
]


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    home: Home = None,
) -> None:
    """Run the server. Jobs that are running when it stops go on without it."""
    from bnode.service.server import Server  # Slow to import, and most commands have no use for it.

    settings = Settings.from_environment(home)
    server = Server(settings, host, port)
    token = "BNODE_TOKEN" if token_from_environment() else settings.token_file
    display.console().print(f"Serving on {server.url} with the token in {token}")
    server.run_until_stopped()


@app.command()
def run(spec: Spec, overrides: Overrides = None, output: Output = None, home: Home = None) -> None:
    """Run one job on a server of its own, show its progress and scores, and save its draws."""
    from bnode.service.server import Server

    document = read_spec(spec, overrides or ())
    if output and not os.access(output.parent, os.W_OK):
        raise ClientError(f"Cannot write to the folder {output.parent}: choose another --output.")
    server = Server(Settings.from_environment(home), "127.0.0.1", 0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server.in_background(), Client(server.url, server.token) as client:
        job_id = client.submit(document)["id"]
        try:
            job = display.follow(client, job_id)
        except KeyboardInterrupt:
            display.console(stderr=True).print("Cancelling the job.")
            client.cancel(job_id)
            job = client.wait(job_id)
        try:
            _conclude(client, job)
        finally:
            if job["draws"]:
                _announce(client.download(job_id, output or f"{job_id}.safetensors"))


@app.command()
def submit(spec: Spec, overrides: Overrides = None) -> None:
    """Queue a job on the server, and print its id."""
    with Client() as client:
        job = client.submit(read_spec(spec, overrides or ()))
    for warning in job["warnings"]:
        display.console(stderr=True).print(f"Warning: {warning}", style="yellow")
    print(job["id"])


@app.command()
def jobs(
    state: Annotated[str | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9)] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print the jobs as JSON.")] = False,
) -> None:
    """List the server's jobs, newest first."""
    with Client() as client:
        found = list(islice(client.jobs(state=state), limit))
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        display.show_jobs(found)


@app.command()
def watch(job_id: JobId) -> None:
    """Show a job's progress, then its scores. Interrupting this leaves the job running."""
    with Client() as client:
        _conclude(client, display.follow(client, job_id))


@app.command()
def cancel(job_id: JobId) -> None:
    """Stop a job, and keep the draws that it has."""
    with Client() as client:
        client.cancel(job_id)
        job = client.wait(job_id)
    print(f"Job {job_id} ended as {job['state']} at step {job['step']}, with {job['draws']} draws.")


@app.command()
def download(
    job_id: JobId,
    output: Output = None,
    chain: Annotated[list[int] | None, typer.Option(help="Only this chain. Repeatable.")] = None,
    start: Annotated[int | None, typer.Option(help="The first draw, counting from 0.")] = None,
    stop: Annotated[int | None, typer.Option(help="The draw to stop before.")] = None,
    thin: Annotated[int | None, typer.Option(help="Take every this-many-th draw.")] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(help="Only this one, or layer (layers.7). Repeatable.")
    ] = None,
) -> None:
    """Save a job's draws as one safetensors file, also while it runs."""
    with Client() as client:
        path = output or f"{client.job(job_id)['id']}.safetensors"
        saved = client.download(
            job_id, path, chains=chain, start=start, stop=stop, thin=thin, parameters=parameter
        )
    _announce(saved)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's code.
    try:
        app()
    except (ClientError, StartupError) as error:
        display.console(stderr=True).print(f"Error: {error}", style="red")
        raise SystemExit(1) from None


def _conclude(client: Client, job: Document) -> None:
    if job["state"] in ACTIVE_STATES:
        raise ClientError("The server stopped. The job goes on: watch it when the server is back.")
    if job["state"] != "succeeded":
        raise ClientError(job["error"] or f"The job was cancelled at step {job['step']}.")
    display.show_result(job, client.report(job["id"]))


def _announce(path: Path) -> None:
    display.console().print(f"Saved the draws to {path} ({decimal(path.stat().st_size)}).")
