"""Finds and deletes the files that no row names, and that none ever will.

Nothing here depends on a clock or a lock. A file's name holds the attempt that wrote it, an attempt
that is over can commit nothing, and a job's row is there before its first file and never returns.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.posterior.shards import shard_name
from bnode.posterior.stores import LocalStore, Store
from bnode.service.database.connection import Database
from bnode.service.database.tables import Job, ShardRecord, State
from bnode.service.settings import DRAWS, JOBS, Settings, job_files
from bnode.service.storage.ownership import is_owned, store_record

JOB_ID = re.compile(r"[0-9a-f]{12}")
WRITTEN = re.compile(rf"({DRAWS}/|checkpoint-)\d+-(?P<attempt>\d+)\.safetensors(\.partial)?")


def places(settings: Settings) -> list[Store]:
    """Where a job has files. Its log is in the home, wherever its draws are."""
    return list(dict.fromkeys([LocalStore(settings.home), settings.store]))


def sweep(settings: Settings, database: Database) -> Iterator[int]:
    """Job by job, how many files it deleted."""
    with database.reading() as session:
        record = store_record(session)
    for store in places(settings):
        if not is_owned(store, record):
            continue
        paths = (entry.name.partition("/") for entry in store.within(JOBS).entries())
        for job_id, files in groupby(paths, lambda path: path[0]):
            if JOB_ID.fullmatch(job_id) and (names := [name for *_, name in files if name]):
                yield _sweep_job(store.within(job_files(job_id)), database, job_id, names)


def orphans(session: Session, job_id: str, names: Iterable[str], last_attempt: int) -> list[str]:
    """Those of a job's files that the attempts up to that one wrote, and did not commit."""
    query = select(ShardRecord.first_draw, ShardRecord.attempt).filter_by(job_id=job_id)
    named = {f"{DRAWS}/{shard_name(*row)}" for row in session.execute(query)}
    if checkpoint := session.scalar(select(Job.checkpoint).filter_by(id=job_id)):
        named.add(checkpoint["name"])
    matches = filter(None, (WRITTEN.fullmatch(name) for name in names if name not in named))
    return [match[0] for match in matches if int(match["attempt"]) <= last_attempt]


def _sweep_job(files: Store, database: Database, job_id: str, names: list[str]) -> int:
    # The files were listed first. Otherwise those of a job submitted in between would be taken.
    with database.reading() as session:
        job = session.execute(select(Job.state, Job.attempt).filter_by(id=job_id)).first()
        if job is not None:
            names = orphans(session, job_id, names, job.attempt - (job.state == State.RUNNING))
    if job is None:
        files.clear()
    else:
        files.delete(names)
    return len(names)
