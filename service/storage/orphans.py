"""Deletes the files of jobs that the database records as deleted, and of attempts that it gave up.

Nothing here depends on a clock or a lock. A file's name holds the attempt that wrote it, and an
attempt that is over can commit nothing. The folder of a job that is unknown is kept.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.posterior.storage.shards import shard_name
from bnode.posterior.stores import LocalStore, Store
from bnode.service.database import jobs
from bnode.service.database.connection import Database
from bnode.service.database.tables import FINISHED, DeletedJob, Job, ShardRecord, State
from bnode.service.settings import DRAWS, JOBS, Settings, job_files
from bnode.service.storage.job_file import (
    JOB_FILE,
    WORKER_FILE,
    JobFile,
    RecoveryError,
    newer_snapshot,
    restore_progress,
    restore_state,
)
from bnode.service.storage.ownership import is_owned, store_record

logger = logging.getLogger(__name__)


def places(settings: Settings) -> list[Store]:
    """The stores in which a job has files: the home for its log, and the one for its draws."""
    return list(dict.fromkeys([LocalStore(settings.home), settings.store]))


def job_folders(store: Store) -> Iterator[tuple[str, list[str]]]:
    """The id of each job that has a folder in the store, with the names of the files in it."""
    paths = (entry.name.partition("/") for entry in store.within(JOBS).entries())
    for job_id, paths_of_job in groupby(paths, lambda path: path[0]):
        if jobs.ID.fullmatch(job_id):
            yield job_id, [name for *_, name in paths_of_job if name]


def sweep(settings: Settings, database: Database) -> Iterator[int]:
    """Sweeps one job at a time, and yields the number of files that it deleted for each."""
    with database.reading() as session:
        record = store_record(session)
    for store in places(settings):
        if not is_owned(store, record):
            continue
        for job_id, names in job_folders(store):
            files = store.within(job_files(job_id))
            with database.reading() as session:
                deleted = session.get(DeletedJob, job_id)
            if deleted and names:
                files.clear()
                yield len(names)
            elif store == settings.store:  # Not the copies that a change of store left in the home.
                yield _sweep_job(files, database, job_id, names)
                if JOB_FILE not in names:
                    _save_job_file(files, database, job_id, names)


def orphans(session: Session, job_id: str, names: Iterable[str], last_attempt: float) -> list[str]:
    """Those of a job's file `names` that attempts up to `last_attempt` wrote and no row lists."""
    query = select(ShardRecord.first_draw, ShardRecord.attempt).filter_by(job_id=job_id)
    named = {f"{DRAWS}/{shard_name(*row)}" for row in session.execute(query)}
    if checkpoint := session.scalar(select(Job.checkpoint).filter_by(id=job_id)):
        named.add(checkpoint["name"])
    matches = filter(None, (WORKER_FILE.fullmatch(name) for name in names if name not in named))
    return [match[0] for match in matches if int(match["attempt"]) <= last_attempt]


def _sweep_job(files: Store, database: Database, job_id: str, names: list[str]) -> int:
    """Deletes a job's orphans and returns their number, unless they are work to catch up on."""
    with database.reading() as session:
        if not orphans(session, job_id, names, math.inf) or not (job := jobs.find(session, job_id)):
            return 0
        running = job.state == State.RUNNING
        left = orphans(session, job_id, names, job.attempt - running)
        listed = JobFile.of(session, job)
    if running and not left:
        return 0
    try:
        snapshot = newer_snapshot(files, listed)
    except RecoveryError as error:
        logger.warning("Job %s keeps files that the database lacks. %s", job_id, error)
        return 0
    if snapshot is None:
        files.delete(left)
        return len(left)
    if not running:  # A running job's worker catches up before its first step.
        _catch_up(database, job_id, listed, snapshot)
    return 0


def _save_job_file(files: Store, database: Database, job_id: str, names: list[str]) -> None:
    """Writes the `job.json` that a finished job's worker did not, so that it can be recovered."""
    with database.reading() as session:
        job = jobs.find(session, job_id)
        if job is None or job.state not in FINISHED or not (job.attempt and job.manifest):
            return
        if orphans(session, job_id, names, math.inf):  # The file would mark them as abandoned.
            return
        saved = JobFile.of(session, job)
    saved.write(files)


def _catch_up(database: Database, job_id: str, listed: JobFile, snapshot: JobFile) -> None:
    with database.writing() as session:
        job = jobs.find(session, job_id)
        if job and (job.state, job.attempt) == (listed.row["state"], listed.row["attempt"]):
            restore_progress(session, job, snapshot)
            restore_state(session, job, snapshot)
            logger.warning("Job %s was behind its files, and now has %d draws.", job_id, job.draws)
