"""All jobs in a few numbers, as of now."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bnode.service.database import jobs, metrics
from bnode.service.database.connection import now
from bnode.service.database.tables import Job, State

# A single step's time says little: some steps wait for a checkpoint or an evaluation.
PACE_STEPS = 200


class Activity(NamedTuple):
    """A running job's readings. All are 0 before its first step, and its pace after its last."""

    device: str
    steps_per_second: float
    jobs_host_memory_bytes: float
    jobs_gpu_memory_bytes: float
    running_jobs: int = 1


class Statistics(NamedTuple):
    """The number of jobs in each state, the longest wait in the queue, and what they use."""

    states: dict[str, int]
    longest_wait_seconds: float
    stored_bytes: int
    running: list[Activity]


def read_statistics(session: Session) -> Statistics:
    oldest = session.scalar(select(func.min(Job.queued_at)).where(Job.state == State.QUEUED))
    return Statistics(
        states={state.value: jobs.count(session, state) for state in State},
        longest_wait_seconds=max(0, now(session) - oldest) if oldest else 0,
        stored_bytes=int(session.scalar(select(func.sum(Job.stored_bytes))) or 0),
        running=[_activity(session, job) for job in jobs.in_state(session, State.RUNNING)],
    )


def _activity(session: Session, job: Job) -> Activity:
    recent = range(1, job.step + 1)[-PACE_STEPS:]
    seconds = metrics.read(session, job.id, 0, "step_seconds", recent)
    resident = np.nan_to_num(metrics.read(session, job.id, 0, "host_rss_bytes", recent))
    timed, total = np.isfinite(seconds).sum(), np.nansum(seconds)
    return Activity(
        device=str(job.device),
        steps_per_second=timed / total if total and job.step < job.total_steps else 0,
        jobs_host_memory_bytes=resident[-1] if len(resident) else 0,
        jobs_gpu_memory_bytes=job.held_bytes,
    )
