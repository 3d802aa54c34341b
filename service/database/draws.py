"""The index of a job's shards. A file that it does not list is not a shard."""

from dataclasses import asdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import Shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store
from bnode.service.database.tables import Job, ShardRecord
from bnode.service.settings import shard_files


def add_shard(session: Session, job: Job, shard: Shard) -> None:
    """Records a shard that has been written, and counts its draws and bytes for the job."""
    session.add(ShardRecord(job_id=job.id, **asdict(shard)))
    job.draws = shard.first_draw + len(shard.steps)
    job.stored_bytes += shard.size_bytes


def stored_draws(session: Session, job: Job, store: Store) -> StoredDraws | None:
    """The job's draws so far. None until its worker has built its model."""
    if job.manifest is None:
        return None
    manifest = DrawLayout.model_validate(job.manifest)
    return StoredDraws(store.within(shard_files(job.id)), manifest, shards_of(session, job))


def shards_of(session: Session, job: Job) -> list[Shard]:
    """The job's shards, in the order of their draws."""
    query = select(ShardRecord).where(ShardRecord.job_id == job.id).order_by(ShardRecord.first_draw)
    return [
        Shard(row.first_draw, row.steps, row.size_bytes, row.sha256, row.attempt, row.checksums)
        for row in session.scalars(query)
    ]
