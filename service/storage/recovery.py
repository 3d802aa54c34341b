"""Brings back a job that has a folder in the store, but that the database has never heard of."""

from itertools import groupby
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.service.database import jobs
from bnode.service.database.connection import Database, now
from bnode.service.database.tables import DeletedJob, Job, State
from bnode.service.routes.context import Service
from bnode.service.settings import JOBS, Settings, job_files
from bnode.service.storage.catching_up import adopt, adopt_ending, first_unlisted_attempt
from bnode.service.storage.given_spec import account_from_spec
from bnode.service.storage.job_file import JOB_FILE, SUBMISSION, JobFile, RecoveryError
from bnode.service.storage.unlisted_work import WRITTEN, with_unlisted_work


def unknown_jobs(settings: Settings, database: Database) -> list[str]:
    """The ids of the store's jobs that the database neither has nor has deleted."""
    paths = (entry.name.partition("/") for entry in settings.store.within(JOBS).entries())
    stored = [
        job_id
        for job_id, files in groupby(paths, lambda path: path[0])
        if jobs.ID.fullmatch(job_id)
        and any(name == JOB_FILE or WRITTEN.fullmatch(name) for *_, name in files)
    ]
    # The files were listed first. Otherwise a job submitted in between would be among them.
    with database.reading() as session:
        known = set(session.scalars(select(Job.id).union(select(DeletedJob.id))))
    return sorted(set(stored) - known)


def recover_job(service: Service, job_id: str, spec: dict[str, Any] | None = None) -> Job:
    """`spec` stands in for a missing `job.json`. A job that had not ended comes back cancelled."""
    files = service.settings.store.within(job_files(job_id))
    if not (jobs.ID.fullmatch(job_id) and any(files.entries())):
        raise RecoveryError(f"The store {service.settings.store.url} has no such job.")
    with service.database.reading() as session:
        _check_unknown(session, job_id)
    if saved := JobFile.read(files):
        account = with_unlisted_work(files, saved, first_unlisted_attempt(saved))
    elif spec is not None:
        account = account_from_spec(service, job_id, spec)
    else:
        raise RecoveryError(
            f"Its folder has no {JOB_FILE}, so give the spec that it was submitted with: "
            f"bnode recover {job_id} --spec FILE."
        )
    return _insert(service.database, job_id, account)


def _insert(database: Database, job_id: str, account: JobFile) -> Job:
    with database.writing() as session:
        _check_unknown(session, job_id)
        job = Job(id=job_id, state=State.QUEUED, warnings=[], queued_at=now(session))
        for name in SUBMISSION:
            setattr(job, name, account.row[name])
        session.add(job)
        session.flush()
        adopt(session, job, account)
        adopt_ending(session, job, account)
        if account.row["state"] != State.QUEUED:
            jobs.finish(session, job, State.CANCELLED)
    return job


def _check_unknown(session: Session, job_id: str) -> None:
    if jobs.state_of(session, job_id):
        raise RecoveryError("The database has it already.")
    if session.get(DeletedJob, job_id):
        raise RecoveryError("It was deleted.")
