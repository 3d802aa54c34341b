"""The commands that check, queue, list and control jobs."""

import textwrap
from collections.abc import Sequence
from itertools import islice
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Column

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Home, JobId, Overrides, Spec, load_spec
from bnode.client.connecting import connect
from bnode.client.display import (
    console,
    show_facts,
    show_json,
    show_table,
    show_warnings,
    split_sizes,
)
from bnode.client.documents import Document, Job, Validation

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
    max_seconds: Annotated[
        float | None, typer.Option(help="Or go on until it converges, for at most so long.")
    ] = None,
    priority: int | None = None,
    memory_limit_bytes: int | None = None,
) -> None:
    """Go on with a job from its last checkpoint, or extend one that has finished."""
    with Client() as client:
        job = client.resume(
            job_id,
            steps=steps,
            epochs=epochs,
            max_seconds=max_seconds,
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


def show_jobs(jobs: Sequence[Job]) -> None:
    def cells(job: Job) -> list[str | None]:
        progress = f"{job['step']}/{job['total_steps']}", str(job["draws"])
        return [job["id"], job["state"], *progress, job["device"], job["engine"], job["name"]]

    titles = "id", "state", "step", "draws", "device", "engine"
    columns = [*(Column(title, no_wrap=True) for title in titles), Column("name", overflow="fold")]
    show_table(columns, map(cells, jobs))
    for job in jobs:
        if job["waiting_for"]:
            console().print(f"Job {job['id']} waits for {job['waiting_for']}")


def show_validation(job: Validation) -> None:
    """Prints what a job would be and need. Any kind of job has the facts that are set here."""
    disk = f"about {decimal(job['disk_bytes'])} of disk"
    shared = {
        "parameters": f"{job['parameter_count']:,}",
        "steps": f"{job['total_steps']:,} on {' or '.join(job['devices'])}",
        "draws": f"{job['draws']:,}{in_each_chain(job['spec'])}, {disk}",
    }
    match job["spec"].get("task", "network"):
        case "network":
            _show_network(job, shared)
        case "dynamics":
            _show_dynamics(job, shared)
        case _:
            show_facts(shared.items())
    show_warnings(job["warnings"])


def _show_network(job: Validation, shared: dict[str, str]) -> None:
    rows = [("input", "", str(job["layers"][0]["input_shape"]), "")]
    for layer in job["layers"]:
        count = f"{layer['parameter_count']:,}" if layer["parameter_count"] else ""
        rows.append((layer["place"], layer["type"], str(layer["output_shape"]), count))
    show_table(["layer", "type", "output", Column("parameters", justify="right")], rows)
    console().print()
    labels = f"{len(job['classes'])} classes" if job["classes"] else "real values"
    facts = {
        "features": textwrap.shorten(", ".join(job["input_names"] or ()), 2000),
        "target": job["input_names"] and job["spec"]["data"]["target"],
        "examples": split_sizes(job["splits"]),
        "likelihood": f"{job['spec']['likelihood']['type']}, for {labels}",
        **shared,
        "GPU memory": f"about {decimal(job['gpu_memory_bytes'])}, beside CUDA's own",
    }
    show_facts(facts.items(), width=11)
    if choices := job.get("choices"):
        console().print("\nChosen for you:")
        show_facts(choices.items(), width=11)


def _show_dynamics(job: Validation, shared: dict[str, str]) -> None:
    spec, screen = job["spec"], console()
    model = spec["model"]
    for name, variable in (model["states"] | model["quantities"]).items():
        is_state = name in model["states"]
        screen.print(
            f"d{name}/dt = {variable['rate']}" if is_state else f"{name} = {variable['value']}"
        )
        if column := spec["data"]["observe"].get(name):
            noise = (
                "correlated " * bool(variable["noise"]["correlated"]) + variable["noise"]["type"]
            )
            screen.print(f"    observed in {column!r}, with {noise} noise")
    priors = ((name, it) for name, it in model["parameters"].items() if isinstance(it, dict))
    screen.print()
    devices = " or ".join(job["devices"])
    more = ", and more until it converges" if spec["run"]["until"] else ""
    facts = {
        "time": f"{spec['data']['time']!r}, in {spec['data']['time_unit'] or 'its own units'}",
        "initial state": f"at {job['start']}",
        "observations": f"{split_sizes(job['splits'])}, in {job['series']:,} series",
        "doses": job["doses"] and f"{job['doses']:,}",
        "varying": ", ".join(f"{n} ({it['varies']['type']})" for n, it in priors if it["varies"]),
        **shared,
        "steps": f"{job['total_steps']:,} of {spec['sampler']['type']} on {devices}{more}",
    }
    show_facts(facts.items(), width=13)


def in_each_chain(spec: Document) -> str:
    """The words to follow a job's count of draws, which counts those of one chain."""
    chains = spec.get("sampler", {}).get("chains", 1)
    return f" in each of {chains} chains" if chains > 1 else ""
