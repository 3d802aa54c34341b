"""The operator's commands: serve, sign in, check the machine, recover jobs and give access."""

import json
import subprocess
import sys
from contextlib import closing
from typing import Annotated

import typer
from rich.table import Column

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Home, Overrides, load_spec
from bnode.client.connecting import connect
from bnode.client.display import console, show_json, show_table, show_warnings
from bnode.client.errors import ClientError
from bnode.service.redaction import filter_stderr, printable_lines
from bnode.service.settings import Settings, token_from_environment

DOCTOR_STYLES = {"ok": "green", "note": "yellow", "fault": "red"}

TokenName = Annotated[str, typer.Argument(help="Who or what holds it, such as ada or nightly-ci.")]

app = typer.Typer()
token_app = typer.Typer(help="Give others access, and take it away.", no_args_is_help=True)
app.add_typer(token_app, name="token")


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    home: Home = None,
) -> None:
    """Run the server and its dashboard. Jobs that are running when it stops go on without it."""
    from bnode.service.server import Server

    filter_stderr(printable_lines)
    settings = Settings.from_environment(home)
    server = Server(settings, host, port)
    token = "BNODE_TOKEN" if token_from_environment() else settings.token_file
    invitation = "`bnode dashboard` prints a link that signs you in to the dashboard."
    if sys.stdout.isatty():  # Any other output is kept as a log, which others may read.
        invitation = f"This link signs you in to the dashboard, once: {server.sign_in_link()}"
    # In one write, because a program that wants only the address may stop reading after it.
    console().print(f"Serving on {server.url} with the token in {token}\n{invitation}")
    server.run_until_stopped()


@app.command()
def dashboard() -> None:
    """Print a link that signs you in to the running server's dashboard, once, within an hour."""
    with Client() as client:
        print(client.sign_in_link())


@app.command()
def doctor() -> None:
    """Check the driver, CUDA, cuDNN and NVRTC, and try every layer and the ODE kernels."""
    screen, faults = console(), 0
    # In a process of its own, since a broken installation may crash whatever loads it.
    command = [sys.executable, "-P", "-m", "bnode.training.checks.doctor"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if line.startswith('{"subject"'):
                subject, status, detail = json.loads(line).values()
                screen.print(f"{status:<6}", style=DOCTOR_STYLES[status], end="")
                screen.print(f"{subject}: {detail}")
                faults += status == "fault"
    if process.returncode:
        raise ClientError("The check itself crashed, so jobs would too: reinstall torch.")
    if faults:
        raise ClientError(f"Found {faults} fault{'s' * (faults > 1)}, each with its fix above.")


@app.command()
def recover(
    job_ids: Annotated[
        list[str] | None, typer.Argument(help="By default, every job that the database lacks.")
    ] = None,
    spec: Annotated[
        str | None, typer.Option(help="For one job whose folder has no job.json: its spec.")
    ] = None,
    overrides: Overrides = None,
    home: Home = None,
) -> None:
    """Bring back the jobs that are in the store but not in a restored or lost database."""
    from bnode.posterior.stores import StoreError
    from bnode.service.server import open_service
    from bnode.service.storage.job_file import RecoveryError
    from bnode.service.storage.recovery import recover_job, unknown_jobs

    if (spec or overrides) and not (spec and len(job_ids or ()) == 1):
        raise ClientError("A spec belongs to one job: write bnode recover JOB_ID --spec FILE.")
    document = load_spec(spec, overrides) if spec else None
    service = open_service(Settings.from_environment(home), recovering=True)
    screen, failures = console(), 0
    with closing(service.database):
        try:
            wanted = job_ids or unknown_jobs(service.settings, service.database)
        except StoreError as error:
            raise ClientError(str(error)) from None
        for job_id in wanted:
            try:
                job = recover_job(service, job_id, document)
            except (RecoveryError, StoreError) as error:
                show_warnings([f"Job {job_id} was not recovered. {error}"])
                failures += 1
            else:
                screen.print(
                    f"Job {job.id} is back, {job.state}, with {job.draws} draws: {job.name}"
                )
    if not wanted:
        screen.print("The database has every job that is in the store.")
    if failures:
        raise ClientError(f"{failures} of {len(wanted)} were not recovered. Their files are kept.")


@token_app.command()
def create(
    name: TokenName,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="It may only read, download, validate and predict.")
    ] = False,
    home: Home = None,
) -> None:
    """Make a token and print it, this once."""
    with connect(home) as client:
        print(client.create_token(name, read_only=read_only)["token"])
    console(stderr=True).print("Its holder sets it as BNODE_TOKEN. It is not shown again.")


@token_app.command("list")
def list_tokens(home: Home = None, as_json: AsJson = False) -> None:
    """List the tokens by name."""
    with connect(home) as client:
        tokens = client.tokens()
    if as_json:
        show_json(tokens)
        return
    rows = (
        [each["name"], "read-only" if each["read_only"] else "full", each["created_at"][:10]]
        for each in tokens
    )
    show_table([Column("name", overflow="fold"), "access", "created"], rows)


@token_app.command()
def revoke(name: TokenName, home: Home = None) -> None:
    """End a token's access at once. Its jobs go on."""
    with connect(home) as client:
        client.revoke_token(name)
    print(f"Revoked {name}.")
