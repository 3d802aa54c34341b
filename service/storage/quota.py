"""The limit on what all jobs' shards and checkpoints may take together."""

from rich.filesize import decimal
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bnode.service.database.tables import Job
from bnode.spec.job import BaseSpec, ResolvedJob
from bnode.spec.section import Mistake, SpecError
from bnode.tasks.registry import task_of


class QuotaError(RuntimeError):
    """Storing more would pass the quota. The message says how to make room."""


def least_bytes(resolved: ResolvedJob[BaseSpec]) -> int:
    """The least that a finished job stores: its draws, and the positions in its checkpoint."""
    spec, draw_bytes = resolved.spec, task_of(resolved.spec).draw_bytes(resolved)
    return spec.sampler.chains * draw_bytes * (len(spec.kept_steps) + 1)


def refuse_beyond(quota_bytes: int, resolved: ResolvedJob[BaseSpec]) -> None:
    """Raises a SpecError for a job that would pass the quota even if all others were deleted."""
    if 0 < quota_bytes < (needed := least_bytes(resolved)):
        message = (
            f"The job would store at least {decimal(needed)}, and the quota for all jobs is "
            f"{decimal(quota_bytes)}: raise this in a new job, ask for fewer steps, or raise the "
            "server's BNODE_QUOTA_BYTES."
        )
        raise SpecError(Mistake("run.thin", message))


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
