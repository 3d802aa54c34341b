"""The `bnode` command."""

import io
import sys
import warnings
from typing import Annotated

import typer

from bnode.client.commands import (
    comparing,
    datasets,
    forecasts,
    jobs,
    prediction,
    results,
    server,
    watching,
)
from bnode.client.display import console, show_warnings
from bnode.client.errors import ClientError
from bnode.service.redaction import filter_stderr, redact
from bnode.service.settings import StartupError

app = typer.Typer(
    help="Bayesian neural ODEs as a service. BNODE_URL and BNODE_TOKEN say which server to use.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (watching, jobs, results, comparing, prediction, forecasts, datasets, server):
    app.add_typer(commands.app)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print bnode's version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"bnode {metadata.version('bnode')}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's code.
    filter_stderr(redact)
    warnings.showwarning = _show_warning
    try:
        app()
    except (ClientError, StartupError) as error:
        console(stderr=True).print(f"Error: {error}", style="red")
        raise SystemExit(1) from None


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    show_warnings([str(message)], console(stderr=True))
