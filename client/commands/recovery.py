"""`bnode recover`, which works on the home itself and needs no running server."""

from contextlib import closing
from typing import Annotated

import typer

from bnode.client import display
from bnode.client.commands.arguments import Home, Overrides
from bnode.client.errors import ClientError
from bnode.client.spec_file import read_spec
from bnode.service.settings import Settings

app = typer.Typer()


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
    # Slow to import, and most commands have no use for them.
    from bnode.posterior.stores import StoreError
    from bnode.service.server import open_service
    from bnode.service.storage.job_file import RecoveryError
    from bnode.service.storage.recovery import recover_job, unknown_jobs

    if (spec or overrides) and not (spec and len(job_ids or ()) == 1):
        raise ClientError("A spec belongs to one job: write bnode recover JOB_ID --spec FILE.")
    document = read_spec(spec, overrides or ()) if spec else None
    service = open_service(Settings.from_environment(home), recovering=True)
    screen, failures = display.console(), 0
    with closing(service.database):
        try:
            wanted = job_ids or unknown_jobs(service.settings, service.database)
        except StoreError as error:
            raise ClientError(str(error)) from None
        for job_id in wanted:
            try:
                job = recover_job(service, job_id, document)
            except (RecoveryError, StoreError) as error:
                display.show_warnings(screen, [f"Job {job_id} was not recovered. {error}"])
                failures += 1
            else:
                screen.print(
                    f"Job {job.id} is back, {job.state}, with {job.draws} draws: {job.name}"
                )
    if not wanted:
        screen.print("The database has every job that is in the store.")
    if failures:
        raise ClientError(f"{failures} of {len(wanted)} were not recovered. Their files are kept.")
