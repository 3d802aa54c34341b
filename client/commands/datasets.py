"""The commands for uploaded data sets."""

import typer

app = typer.Typer()
