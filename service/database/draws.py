"""The index of a job's shards. A file that it does not list is not a shard."""

from dataclasses import asdict
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Shard, StoredDraws
from bnode.service.database.tables import Job, ShardRecord


def add_shard(session: Session, job: Job, shard: Shard) -> None:
    session.add(ShardRecord(job_id=job.id, **asdict(shard)))
    job.draws = shard.first_draw + len(shard.steps)


def stored_draws(session: Session, job: Job, folder: Path) -> StoredDraws | None:
    """None until the job's worker has built its model."""
    if job.manifest is None:
        return None
    return StoredDraws(folder, Manifest.model_validate(job.manifest), shards_of(session, job))


def shards_of(session: Session, job: Job) -> list[Shard]:
    query = select(ShardRecord).where(ShardRecord.job_id == job.id).order_by(ShardRecord.first_draw)
    return [
        Shard(row.first_draw, row.steps, row.size_bytes, row.sha256, row.attempt)
        for row in session.scalars(query)
    ]
