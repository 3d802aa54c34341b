"""The index of a job's shards, and the quota on all. A file that it does not list is no shard."""

from dataclasses import asdict

from rich.filesize import decimal
from sqlalchemy import func, select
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


class QuotaError(RuntimeError):
    """Storing more would pass the quota. The message says how to make room."""


def used_bytes(session: Session) -> int:
    return int(session.scalar(select(func.sum(Job.stored_bytes))) or 0)


def check_room(session: Session, quota_bytes: int, more_bytes: int) -> None:
    """Raises a QuotaError. Pass a writing session, so that no other job can commit meanwhile."""
    if quota_bytes and more_bytes > 0 and (used := used_bytes(session)) + more_bytes > quota_bytes:
        raise QuotaError(
            f"The jobs hold {decimal(used)}, and another {decimal(more_bytes)} would pass their "
            f"quota of {decimal(quota_bytes)}. The stored draws are kept: delete other jobs or "
            "raise BNODE_QUOTA_BYTES, then resume this one."
        )
