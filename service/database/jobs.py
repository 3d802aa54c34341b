"""A job's life: queued, running, then finished for good. Each change leaves an event."""

import secrets
import time
from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from bnode.service.database.tables import FINISHED, Event, Job, State
from bnode.spec.resolve import Resolved


def find(session: Session, job_id: str) -> Job | None:
    return session.scalar(select(Job).where(Job.id == job_id))


def find_by_key(session: Session, idempotency_key: str) -> Job | None:
    return session.scalar(select(Job).where(Job.idempotency_key == idempotency_key))


def in_state(session: Session, state: State) -> Sequence[Job]:
    """Oldest first."""
    return session.scalars(select(Job).where(Job.state == state).order_by(Job.number)).all()


def newest(session: Session, state: State | None, before: int | None, limit: int) -> Sequence[Job]:
    query = select(Job).order_by(Job.number.desc()).limit(limit)
    if state is not None:
        query = query.where(Job.state == state)
    if before is not None:
        query = query.where(Job.number < before)
    return session.scalars(query).all()


def events_after(session: Session, job_id: str, event_id: int) -> Sequence[Event]:
    query = select(Event).where(Event.job_id == job_id, Event.id > event_id).order_by(Event.id)
    return session.scalars(query).all()


def submit(session: Session, resolved: Resolved, request_sha256: str, key: str | None) -> Job:
    spec = resolved.spec
    job = Job(
        id=secrets.token_hex(6),
        name=spec.name,
        state=State.QUEUED,
        spec=spec.model_dump(mode="json"),
        idempotency_key=key,
        request_sha256=request_sha256,
        total_steps=spec.run.steps,
        warnings=[],
        submitted_at=time.time(),
    )
    session.add(job)
    session.flush()
    _enter(session, job, State.QUEUED)
    for warning in resolved.warnings:
        warn(session, job, warning)
    return job


def start(session: Session, job: Job, device: str, host: str, pid: int) -> None:
    job.device, job.worker_host, job.worker_pid, job.started_at = device, host, pid, time.time()
    _enter(session, job, State.RUNNING)


def cancel(session: Session, job: Job) -> None:
    """A running job is only asked: it is cancelled once its worker has stored its draws."""
    job.cancel_requested_at = job.cancel_requested_at or time.time()
    if job.state == State.QUEUED:
        finish(session, job, State.CANCELLED)


def finish(session: Session, job: Job, state: State, error: str | None = None) -> None:
    if job.state not in FINISHED:
        job.error, job.finished_at = error, time.time()
        _enter(session, job, state)


def warn(session: Session, job: Job, message: str) -> None:
    if message not in job.warnings:
        job.warnings = [*job.warnings, message]
        session.add(Event(job_id=job.id, kind="warning", data={"message": message}))


def announce_progress(session: Session, job: Job, metrics: Mapping[str, float | None]) -> None:
    """Replaces the job's last progress event, so that a long run leaves no long trail."""
    session.execute(delete(Event).where(Event.job_id == job.id, Event.kind == "progress"))
    data = {"step": job.step, "total_steps": job.total_steps, "draws": job.draws}
    session.add(Event(job_id=job.id, kind="progress", data=data | {"metrics": dict(metrics)}))


def _enter(session: Session, job: Job, state: State) -> None:
    job.state = state
    session.add(Event(job_id=job.id, kind="state", data={"state": state, "error": job.error}))
