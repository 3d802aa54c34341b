"""Brings a job's row up to date with its folder, which is ahead once a backup has been restored.

Whatever deletes or overwrites a job's files asks here first, since to an old database the draws
that were committed after it look abandoned.
"""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from bnode.posterior.stores import Store
from bnode.service.database import draws, jobs
from bnode.service.database.connection import now
from bnode.service.database.tables import Job, ShardRecord, State
from bnode.service.storage.job_file import RESULTS, SUBMISSION, JobFile
from bnode.service.storage.unlisted_work import with_unlisted_work


def later_account(files: Store, listed: JobFile) -> JobFile | None:
    """The job as its folder has it, if that is further on than the database's `listed`."""
    if (saved := JobFile.read(files)) is None:
        last_listed = max((shard.attempt for shard in listed.shards), default=1)
        found = with_unlisted_work(files, listed, first_attempt=last_listed)
    else:
        newer = max(saved, listed, key=lambda account: account.progress)
        found = with_unlisted_work(files, newer, first_unlisted_attempt(saved))
    return found if found.progress > listed.progress else None


def first_unlisted_attempt(saved: JobFile) -> int:
    """The first attempt that may have committed more than this `job.json` lists."""
    attempt = int(saved.row["attempt"])
    return attempt if saved.row["state"] == State.RUNNING else attempt + 1


def adopt(session: Session, job: Job, account: JobFile) -> None:
    """Gives the job that account's draws, checkpoint and report. A longer run stays as long."""
    extended_since = job.total_steps > account.row["total_steps"]
    for name in RESULTS if extended_since else (*SUBMISSION, *RESULTS):
        if account.row[name] is not None:
            setattr(job, name, account.row[name])
    session.execute(delete(ShardRecord).filter_by(job_id=job.id))
    job.stored_bytes = job.checkpoint["size_bytes"] if job.checkpoint else 0
    for shard in account.shards:
        draws.add_shard(session, job, shard)


def adopt_ending(session: Session, job: Job, account: JobFile) -> None:
    """For a job with no worker. One that was to go on still is, and any other can be resumed."""
    row = account.row
    job.attempt = max(job.attempt, row["attempt"])
    if row["state"] in (State.SUCCEEDED, State.FAILED) and row["total_steps"] == job.total_steps:
        jobs.record_ending(session, job, State(row["state"]), row["error"], row["finished_at"])
    elif job.state == State.SUCCEEDED:
        jobs.record_ending(session, job, State.CANCELLED, None, now(session))
