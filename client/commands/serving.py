"""The commands that start a server, and the one that opens its dashboard."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from bnode.client import display
from bnode.client.api import Client
from bnode.client.commands.arguments import Home, Output, Overrides, Spec
from bnode.client.download import format_suffix
from bnode.client.errors import ClientError
from bnode.client.spec_file import read_spec
from bnode.client.watching import follow
from bnode.service.redaction import filter_stderr, printable_lines
from bnode.service.settings import Settings, token_from_environment

app = typer.Typer()


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    home: Home = None,
) -> None:
    """Run the server and its dashboard. Jobs that are running when it stops go on without it."""
    from bnode.service.server import Server  # Slow to import, and most commands have no use for it.

    filter_stderr(printable_lines)
    settings = Settings.from_environment(home)
    server = Server(settings, host, port)
    token = "BNODE_TOKEN" if token_from_environment() else settings.token_file
    invitation = "`bnode dashboard` prints a link that signs you in to the dashboard."
    if sys.stdout.isatty():  # Any other output is kept as a log, which others may read.
        invitation = f"This link signs you in to the dashboard, once: {server.sign_in_link()}"
    # In one write, because a program that wants only the address may stop reading after it.
    display.console().print(f"Serving on {server.url} with the token in {token}\n{invitation}")
    server.run_until_stopped()


@app.command()
def dashboard() -> None:
    """Print a link that signs you in to the running server's dashboard, once, within an hour."""
    with Client() as client:
        print(client.sign_in_link())


@app.command()
def run(spec: Spec, overrides: Overrides = None, output: Output = None, home: Home = None) -> None:
    """Run one job on a server of its own, show its progress and scores, and save its draws."""
    from bnode.service.server import Server

    document = read_spec(spec, overrides or ())
    if output:
        _check_output(output)
    server = Server(Settings.from_environment(home), "127.0.0.1", 0, spare=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server.in_background(), Client(server.url, server.token) as client:
        job_id = client.submit(document)["id"]
        try:
            job = follow(client, job_id, patience_seconds=0)
        except KeyboardInterrupt:
            display.console(stderr=True).print("Cancelling the job.")
            client.cancel(job_id)
            job = client.wait(job_id)
        try:
            display.conclude(client, job)
        finally:
            if job["draws"]:
                display.announce_download(client.download(job_id, output, progress=True))


def _check_output(output: Path) -> None:
    """So that a mistake in it does not come to light only once the job has run."""
    format_suffix(output)
    if not os.access(output.parent, os.W_OK):
        raise ClientError(f"Cannot write to the folder {output.parent}: choose another --output.")
