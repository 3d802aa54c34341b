"""Jobs for a terminal: a list of them, what one would be, and how one ended."""

import textwrap
from collections.abc import Sequence

from rich.filesize import decimal
from rich.table import Column

from bnode.client.display.console import console, show_facts, show_table, show_warnings, split_sizes
from bnode.client.documents import Document, Job, Validation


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


def show_totals(job: Job) -> None:
    engine = f" with the {job['engine']} engine" if job["engine"] else ""
    kept = f"{job['draws']} draws{_in_each_chain(job['spec'])}"
    console().print(f"Took {job['step']} steps on {job['device']}{engine}; kept {kept}.")


def show_validation(job: Validation) -> None:
    """Prints what a job would be and need. Any kind of job has the facts that are set here."""
    disk = f"about {decimal(job['disk_bytes'])} of disk"
    shared = {
        "parameters": f"{job['parameter_count']:,}",
        "steps": f"{job['total_steps']:,} on {' or '.join(job['devices'])}",
        "draws": f"{job['draws']:,}{_in_each_chain(job['spec'])}, {disk}",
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


def _show_dynamics(job: Validation, shared: dict[str, str]) -> None:
    spec, screen = job["spec"], console()
    for name, state in spec["model"]["states"].items():
        screen.print(f"d{name}/dt = {state['rate']}")
        if column := spec["data"]["observe"].get(name):
            screen.print(f"    observed in {column!r}, with {state['noise']['type']} noise")
    screen.print()
    facts = {
        "time": f"{spec['data']['time']!r}, in {spec['data']['time_unit'] or 'its own units'}",
        "initial state": f"at {job['start']}",
        "observations": f"{split_sizes(job['splits'])}, in {job['series']:,} series",
        **shared,
        "steps": f"{job['total_steps']:,} of {spec['sampler']['type']}",
    }
    show_facts(facts.items(), width=13)


def _in_each_chain(spec: Document) -> str:
    """The words to follow a job's count of draws, which counts those of one chain."""
    chains = spec.get("sampler", {}).get("chains", 1)
    return f" in each of {chains} chains" if chains > 1 else ""
