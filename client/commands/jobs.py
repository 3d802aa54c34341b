"""The commands that act on a running server's jobs."""

import json
from itertools import islice
from typing import Annotated

import typer

from bnode.client import display
from bnode.client.api import Client
from bnode.client.commands.arguments import JobId, Overrides, Spec
from bnode.client.spec_file import read_spec
from bnode.client.watching import follow

app = typer.Typer()


@app.command()
def submit(spec: Spec, overrides: Overrides = None) -> None:
    """Queue a job on the server, and print its id."""
    with Client() as client:
        job = client.submit(read_spec(spec, overrides or ()))
    display.show_warnings(display.console(stderr=True), job["warnings"])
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
def watch(
    job_id: JobId,
    reconnect_seconds: Annotated[
        int, typer.Option(min=0, max=10**9, help="How long to wait for a server that has gone.")
    ] = 600,
) -> None:
    """Show a job live, then its scores and verdict. Interrupting leaves the job running."""
    with Client() as client:
        display.conclude(client, follow(client, job_id, reconnect_seconds))


@app.command()
def cancel(job_id: JobId) -> None:
    """Stop a job, and keep the draws that it has."""
    with Client() as client:
        client.cancel(job_id)
        job = client.wait(job_id)
    print(f"Job {job_id} ended as {job['state']} at step {job['step']}, with {job['draws']} draws.")


@app.command()
def resume(
    job_id: JobId,
    steps: Annotated[int | None, typer.Option(help="Extend the run to this many in all.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Or to this many epochs.")] = None,
    priority: int | None = None,
    memory_limit_bytes: int | None = None,
) -> None:
    """Go on with a job from its last checkpoint, or extend one that has finished."""
    with Client() as client:
        job = client.resume(
            job_id,
            steps=steps,
            epochs=epochs,
            priority=priority,
            memory_limit_bytes=memory_limit_bytes,
        )
    start = job["checkpoint_step"] or 0
    print(f"Job {job_id} is queued to go on from step {start} to {job['total_steps']}.")


@app.command()
def delete(job_id: JobId) -> None:
    """Remove a job with its draws, metrics and log, for good."""
    with Client() as client:
        client.delete(job_id)
