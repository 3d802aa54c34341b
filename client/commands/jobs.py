"""The commands that check, queue, list and control jobs."""

from itertools import islice
from typing import Annotated

import typer

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Home, JobId, Overrides, Spec, connect, load_spec
from bnode.client.display.console import console, show_json, show_warnings
from bnode.client.display.jobs import show_jobs, show_validation

app = typer.Typer()


@app.command()
def check(
    spec: Spec, overrides: Overrides = None, home: Home = None, as_json: AsJson = False
) -> None:
    """Show a job's shapes, parameters and needs, without running it."""
    document = load_spec(spec, overrides)
    with connect(home) as client:
        (show_json if as_json else show_validation)(client.validate(document))


@app.command()
def submit(spec: Spec, overrides: Overrides = None) -> None:
    """Queue a job on the server, and print its id."""
    with Client() as client:
        job = client.submit(load_spec(spec, overrides))
    show_warnings(job["warnings"], console(stderr=True))
    print(job["id"])


@app.command()
def jobs(
    state: Annotated[str | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9)] = 50,
    as_json: AsJson = False,
) -> None:
    """List the server's jobs, newest first."""
    with Client() as client:
        (show_json if as_json else show_jobs)(list(islice(client.jobs(state=state), limit)))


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
