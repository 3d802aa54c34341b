"""The commands that find mistakes before anything runs."""

import json
import subprocess
import sys
import textwrap

import typer
from rich.filesize import decimal
from rich.table import Column, Table

from bnode.client import display
from bnode.client.commands.arguments import AsJson, Home, Overrides, Spec
from bnode.client.commands.connection import connect
from bnode.client.documents import Validation
from bnode.client.errors import ClientError
from bnode.client.spec_file import read_spec

STYLES = {"ok": "green", "note": "yellow", "fault": "red"}

app = typer.Typer()


@app.command()
def check(
    spec: Spec,
    overrides: Overrides = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's shapes, parameters and needs, without running it."""
    document = read_spec(spec, overrides or ())
    with connect(home) as client:
        validation = client.validate(document)
    if as_json:
        print(json.dumps(validation, indent=2))
    elif validation.get("series"):
        _show_dynamics(validation)
    else:
        _show_validation(validation)


@app.command()
def doctor() -> None:
    """Check this machine's driver, CUDA, cuDNN and NVRTC, and try every layer on every device."""
    screen, faults = display.console(), 0
    # In a process of its own, since a broken installation may crash whatever loads it.
    command = [sys.executable, "-P", "-m", "bnode.training.checks.doctor"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as examiner:
        for line in examiner.stdout or ():
            if line.startswith('{"subject"'):
                subject, status, detail = json.loads(line).values()
                screen.print(f"{status:<6}", style=STYLES[status], end="")
                screen.print(f"{subject}: {detail}")
                faults += status == "fault"
    if examiner.returncode:
        raise ClientError("The check itself crashed, so jobs would too: reinstall torch.")
    if faults:
        raise ClientError(f"Found {faults} fault{'s' * (faults > 1)}, each with its mend above.")


def _draws(job: Validation) -> str:
    chains = display.in_each_chain(job["spec"])
    return f"{job['draws']:,}{chains}, about {decimal(job['disk_bytes'])} of disk"


def _show_dynamics(job: Validation) -> None:
    spec, screen = job["spec"], display.console()
    for name, state in spec["model"]["states"].items():
        screen.print(f"d{name}/dt = {state['rate']}")
        if column := spec["data"]["observe"].get(name):
            screen.print(f"    observed in {column!r}, with {state['noise']['type']} noise")
    unit = spec["data"]["time_unit"] or "its own units"
    splits = ", ".join(f"{count:,} {name}" for name, count in job["splits"].items())
    screen.print(
        f"\ntime          {spec['data']['time']!r}, in {unit}"
        f"\ninitial state at {job['start']}"
        f"\nobservations  {splits}, in {job['series']:,} series"
        f"\nparameters    {job['parameter_count']:,}"
        f"\nsteps         {job['total_steps']:,} of {spec['sampler']['type']}"
        f"\ndraws         {_draws(job)}"
    )
    display.show_warnings(screen, job["warnings"])


def _show_validation(job: Validation) -> None:
    table = Table(
        "layer", "type", "output", Column("parameters", justify="right"), box=None, pad_edge=False
    )
    table.add_row("input", "", str(job["layers"][0]["input_shape"]))
    for layer in job["layers"]:
        count = f"{layer['parameter_count']:,}" if layer["parameter_count"] else ""
        table.add_row(layer["place"], layer["type"], str(layer["output_shape"]), count)
    splits = ", ".join(f"{count:,} {name}" for name, count in job["splits"].items())
    labels = f"{len(job['classes'])} classes" if job["classes"] else "real values"
    screen = display.console()
    screen.print(table, soft_wrap=False)
    screen.print()
    if job["input_names"]:
        screen.print(f"features    {textwrap.shorten(', '.join(job['input_names']), 2000)}")
        screen.print(f"target      {job['spec']['data']['target']}")
    screen.print(
        f"examples    {splits}"
        f"\nlikelihood  {job['spec']['likelihood']['type']}, for {labels}"
        f"\nparameters  {job['parameter_count']:,}"
        f"\nsteps       {job['total_steps']:,} on {' or '.join(job['devices'])}"
        f"\ndraws       {_draws(job)}"
        f"\nGPU memory  about {decimal(job['gpu_memory_bytes'])}, beside CUDA's own"
    )
    display.show_warnings(screen, job["warnings"])
