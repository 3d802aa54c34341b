"""`bnode report`."""

import json
from typing import Annotated

import typer

from bnode.client import display, report_display
from bnode.client.api import Client
from bnode.client.commands.arguments import JobId
from bnode.client.documents import ACTIVE_STATES
from bnode.client.errors import ClientError

app = typer.Typer()


@app.command()
def report(
    job_id: JobId,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """Show a job's scores, its diagnostics and the verdict on it, also while it runs."""
    with Client() as client:
        found = client.report(job_id)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    if found["scores"] is None:
        raise ClientError(
            "The job has no report yet: the first comes some seconds after its first draw."
            if found["state"] in ACTIVE_STATES
            else f"The job ended as {found['state']} before it had a report."
        )
    screen = display.console()
    screen.print(f"Job {found['id']} ({found['state']}): {found['name']}")
    if found["scope"]:
        screen.print(found["scope"]["description"])
        if found["final"] and found["state"] != "succeeded":
            screen.print("The job has been extended since, and this report leaves that out.")
    report_display.show_scores(screen, found, details=True)
    report_display.show_parameters(screen, found)
    report_display.show_diagnostics(screen, found)
    display.show_warnings(screen, report_display.unsaid_warnings(found))
    report_display.show_verdict(screen, found)
