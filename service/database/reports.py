"""A job's report. A final one, with the warnings that it gave, stands until the next final one."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.service.database.tables import Event, Job
from bnode.service.redaction import redact
from bnode.tasks.registry import task_of


def store_provisional(job: Job, evaluation: dict[str, Any]) -> None:
    """Stores the report of a running job, unless the job has a final one."""
    if not (job.evaluation or {}).get("final"):
        job.evaluation = evaluation


def store_final(session: Session, job: Job, evaluation: dict[str, Any]) -> None:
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
