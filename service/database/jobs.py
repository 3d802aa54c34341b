"""The table of jobs: finding them, their reports, and each change of state, which is an event."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from bnode.service.database.connection import now
from bnode.service.database.tables import FINISHED, DeletedJob, Event, Failure, Job, State
from bnode.service.redaction import redact
from bnode.service.scheduling.admission import Admission
from bnode.tasks.registry import task_of

ID = re.compile(r"[0-9a-f]{12}")


def find(session: Session, job_id: str) -> Job | None:
    return session.scalar(select(Job).where(Job.id == job_id))


def state_of(session: Session, job_id: str) -> str | None:
    return session.scalar(select(Job.state).where(Job.id == job_id))


def find_attempt(session: Session, job_id: str, attempt: int) -> Job | None:
    """The job, if that attempt is the one that runs it."""
    return session.scalar(select(Job).filter_by(id=job_id, attempt=attempt, state=State.RUNNING))


def find_by_key(session: Session, idempotency_key: str) -> Job | None:
    return session.scalar(select(Job).where(Job.idempotency_key == idempotency_key))


def in_state(session: Session, state: State) -> Sequence[Job]:
    """The jobs in that state, oldest first."""
    return session.scalars(select(Job).where(Job.state == state).order_by(Job.number)).all()


def count(session: Session, state: State) -> int:
    return session.execute(select(func.count()).where(Job.state == state)).scalar_one()


def events_after(session: Session, job_id: str, event_id: int) -> Sequence[Event]:
    query = select(Event).where(Event.job_id == job_id, Event.id > event_id).order_by(Event.id)
    return session.scalars(query).all()


def submit(session: Session, admission: Admission, request_sha256: str, key: str | None) -> Job:
    """Adds a new job to the queue. `key` is the request's idempotency key."""
    job = Job(
        id=secrets.token_hex(6),
        state=State.QUEUED,
        idempotency_key=key,
        request_sha256=request_sha256,
        warnings=[],
        submitted_at=now(session),
        **admission.columns,
    )
    job.queued_at = job.submitted_at
    session.add(job)
    session.flush()
    _enter(session, job, State.QUEUED)
    for warning in admission.warnings:
        warn(session, job, warning)
    return job


def resume(session: Session, job: Job, admission: Admission) -> None:
    """Queues a finished job again, with the spec that `admission` has."""
    for name, value in admission.columns.items():
        setattr(job, name, value)
    if job.evaluation and job.state == State.SUCCEEDED:
        job.evaluation = job.evaluation | {"final": True}  # The first format did not say so.
    job.error = job.failure = job.cancel_requested_at = job.finished_at = None
    job.crashes, job.queued_at = 0, now(session)
    _enter(session, job, State.QUEUED)


def start(session: Session, job: Job, device: str, pool: str) -> None:
    """Records the start of a new attempt on that device."""
    job.attempt += 1
    job.device, job.pool, job.heartbeat_at = device, pool, now(session)
    job.started_at = job.started_at or job.heartbeat_at
    _enter(session, job, State.RUNNING)


def cancel(session: Session, job: Job) -> None:
    """Cancels a queued job. A running one is asked to stop, and first stores its checkpoint."""
    job.cancel_requested_at = job.cancel_requested_at or now(session)
    if job.state == State.QUEUED:
        finish(session, job, State.CANCELLED)


def requeue(session: Session, job: Job, reason: str) -> None:
    """Puts a job back at its place in the queue, or cancels it if it was asked to stop."""
    if job.cancel_requested_at:
        finish(session, job, State.CANCELLED)
    else:
        _enter(session, job, State.QUEUED, reason)


def lose_worker(session: Session, job: Job, ending: str, max_retries: int) -> None:
    """Retries or fails a job whose worker is gone. `ending` says how it ended."""
    job.crashes += 1
    if job.cancel_requested_at:
        warn(
            session, job, f"The worker {ending}. Resuming the job restores any draws that it lost."
        )
    if job.cancel_requested_at or job.crashes <= max_retries:
        requeue(session, job, f"Its worker {ending}.")
    else:
        error = (
            f"The worker {ending}. That makes {job.crashes} in a row that reached no new "
            "checkpoint. The stored draws are kept. See the job's log, then resume it."
        )
        finish(session, job, State.FAILED, error)


def finish(
    session: Session,
    job: Job,
    state: State,
    error: str | None = None,
    failure: Failure | None = None,
) -> None:
    """Ends the job in that state, unless it has already ended."""
    if job.state not in FINISHED:
        record_ending(session, job, state, error, now(session), failure)


def record_ending(
    session: Session,
    job: Job,
    state: State,
    error: str | None,
    at: float,
    failure: str | None = None,
) -> None:
    """Ends the job at the time `at`, even if a restored database has another ending for it."""
    job.error, job.failure, job.finished_at = error and redact(error), failure, at
    _enter(session, job, state)


def remove(session: Session, job: Job) -> None:
    """Deletes the job, and records that its files may be swept."""
    session.add(DeletedJob(id=job.id))
    session.delete(job)


def warn(session: Session, job: Job, message: str) -> None:
    """Adds a warning to the job, cleared of secrets, unless it already has it."""
    if (message := redact(message)) not in job.warnings:
        job.warnings = [*job.warnings, message]
        session.add(Event(job_id=job.id, kind="warning", data={"message": message}))


def announce_progress(session: Session, job: Job, metrics: Mapping[str, float | None]) -> None:
    """Replaces the job's last progress event, so that a long run leaves no long trail."""
    session.execute(delete(Event).where(Event.job_id == job.id, Event.kind == "progress"))
    data = {"step": job.step, "total_steps": job.total_steps, "draws": job.draws}
    session.add(Event(job_id=job.id, kind="progress", data=data | {"metrics": dict(metrics)}))


def _enter(session: Session, job: Job, state: State, reason: str | None = None) -> None:
    job.state, job.waiting_for, job.held_bytes = state, None, 0
    if state == State.QUEUED:
        job.worker_host = job.worker_pid = None
    data = {"state": state, "error": job.error} | ({"reason": redact(reason)} if reason else {})
    session.add(Event(job_id=job.id, kind="state", data=data))


def store_provisional_report(job: Job, evaluation: dict[str, Any]) -> None:
    """Stores the report of a running job, unless the job has a final one."""
    if not (job.evaluation or {}).get("final"):
        job.evaluation = evaluation


def store_final_report(session: Session, job: Job, evaluation: dict[str, Any]) -> None:
    """Stores a final report, and withdraws the last one's warnings that it does not repeat."""
    withdrawn = _findings(job.evaluation or {}) - _findings(evaluation)
    task = task_of(job.spec)
    withdrawn |= {each for each in job.warnings if task.is_outdated(each, job.total_steps)}
    job.evaluation = evaluation
    job.warnings = [warning for warning in job.warnings if warning not in withdrawn]
    for event in session.scalars(select(Event).filter_by(job_id=job.id, kind="warning")).all():
        if event.data["message"] in withdrawn:
            session.delete(event)


def _findings(evaluation: dict[str, Any]) -> set[str]:
    """A report's findings, worded as warnings. A report of the first format has none."""
    findings = evaluation.get("verdict", {}).get("findings", ())
    return {redact(f"{finding['message']} {finding['advice']}") for finding in findings}
