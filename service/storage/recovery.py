"""Brings back a job that has a folder in the store, but that the database has never heard of.

The folder's `job.json` describes the job. If there is none, the user gives the spec, which is
checked against the folder and the log. Such a job is queued at its checkpoint, so that a worker
works out what predictions need beside the draws, and writes the report.
"""

import ast
import math
import re
import time
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.data.arrays import DataError
from bnode.posterior.stores import Store
from bnode.service.database import jobs
from bnode.service.database.connection import Database, now
from bnode.service.database.tables import DeletedJob, Job, State
from bnode.service.routes.context import Service
from bnode.service.settings import DRAWS, Settings, job_files
from bnode.service.storage.job_file import (
    COLUMNS,
    JOB_FILE,
    SUBMISSION,
    WORKER_FILE,
    JobFile,
    RecoveryError,
    read_header,
    restore_progress,
    restore_state,
    with_unlisted_work,
)
from bnode.service.storage.orphans import job_folders
from bnode.spec.job import BaseSpec, ResolvedJob
from bnode.spec.section import SpecError
from bnode.tasks.registry import task_of

GIVEN_SPEC_WARNING = (
    "The job was recovered with a spec that was given by hand. Its predictions are right only if "
    "that is the spec of its draws."
)
BEFORE_A_PAIR = re.compile(r",? (?=\w+=)")


def unknown_jobs(settings: Settings, database: Database) -> list[str]:
    """The ids of the store's jobs that the database neither has nor has deleted."""
    stored = {
        job_id
        for job_id, names in job_folders(settings.store)
        if JOB_FILE in names or any(map(WORKER_FILE.fullmatch, names))
    }
    # The files were listed first. Otherwise a job submitted in between would be among them.
    with database.reading() as session:
        return sorted(stored - set(session.scalars(select(Job.id).union(select(DeletedJob.id)))))


def recover_job(service: Service, job_id: str, spec: dict[str, Any] | None = None) -> Job:
    """Adds a job to the database from its folder, or raises a RecoveryError that says why not.

    `spec` stands in for a missing `job.json`. A job that had not ended comes back cancelled.
    """
    files = service.settings.store.within(job_files(job_id))
    if not (jobs.ID.fullmatch(job_id) and any(files.entries())):
        raise RecoveryError(f"The store {service.settings.store.url} has no such job.")
    with service.database.reading() as session:
        _check_unknown(session, job_id)
    if saved := JobFile.read(files):
        snapshot = with_unlisted_work(files, saved, saved.first_unlisted_attempt)
    elif spec is not None:
        snapshot = _snapshot_from_spec(service, job_id, files, spec)
    else:
        raise RecoveryError(
            f"Its folder has no {JOB_FILE}, so give the spec that it was submitted with: "
            f"bnode recover {job_id} --spec FILE."
        )
    with service.database.writing() as session:
        _check_unknown(session, job_id)
        submitted = {name: snapshot.row[name] for name in SUBMISSION}
        job = Job(id=job_id, state=State.QUEUED, warnings=[], queued_at=now(session), **submitted)
        session.add(job)
        session.flush()
        restore_progress(session, job, snapshot)
        restore_state(session, job, snapshot)
        if snapshot.row["state"] != State.QUEUED:
            jobs.finish(session, job, State.CANCELLED)
    return job


def _check_unknown(session: Session, job_id: str) -> None:
    if jobs.state_of(session, job_id):
        raise RecoveryError("The database has it already.")
    if session.get(DeletedJob, job_id):
        raise RecoveryError("It was deleted.")


def _snapshot_from_spec(
    service: Service, job_id: str, files: Store, document: dict[str, Any]
) -> JobFile:
    log_file = service.settings.log_file(job_id)
    log = log_file.read_text("utf-8", "replace") if log_file.exists() else ""
    # The log has the step size that the job chose for itself.
    if samplers := _logged(log, "Sampler"):
        document = document | {"sampler": next(filter(_has_step_size, samplers), samplers[0])}
    try:
        earlier = task_of(document).with_earlier_defaults(document, service.catalog)
        admission = service.admit(earlier)
    except (SpecError, DataError) as error:
        raise RecoveryError(f"The spec is refused. {error}") from None
    for environment in _logged(log, "Environment")[:1]:
        _check_seed_and_data(admission.resolved, environment)
    submitted = JobFile(dict.fromkeys(COLUMNS) | admission.columns, []).changed(
        step=0,
        attempt=0,
        warnings=[GIVEN_SPEC_WARNING],
        request_sha256="",
        submitted_at=time.time(),
    )
    snapshot = with_unlisted_work(files, submitted, first_attempt=1)
    _check_files(admission.resolved, files, snapshot)
    return snapshot.changed(state=State.QUEUED)


def _check_seed_and_data(resolved: ResolvedJob[BaseSpec], environment: dict[str, Any]) -> None:
    """Compares the spec with the log, as the seed and the data decide the splits and scaling."""
    if (seed := environment.get("seed")) not in (None, resolved.spec.run.seed):
        raise RecoveryError(f"Its log says that run.seed was {seed}: correct the spec.")
    if environment.get("dataset_sha256") != resolved.dataset_sha256:
        raise RecoveryError("Its log names another data set: upload that one, or correct the spec.")


def _check_files(resolved: ResolvedJob[BaseSpec], files: Store, snapshot: JobFile) -> None:
    """Checks that the spec fits the draws, and has whatever the checkpoint lacks."""
    if not snapshot.shards:
        raise RecoveryError("It has no draws with a checkpoint to vouch for them: submit it again.")
    shard, sampler = snapshot.shards[0], resolved.spec.sampler
    header = read_header(files, f"{DRAWS}/{shard.file_name}", shard.size_bytes)
    shapes = [tensor["shape"] for tensor in header.values() if "shape" in tensor]
    chains, parameter_count = shapes[0][0], sum(math.prod(shape[2:]) for shape in shapes)
    if (chains, parameter_count) != (sampler.chains, resolved.parameter_count):
        raise RecoveryError(
            f"Its draws have {chains} chains of {parameter_count:,} parameters, and the spec has "
            f"{sampler.chains} of {resolved.parameter_count:,}: give the spec that the job was "
            "submitted with."
        )
    checkpoint = snapshot.row["checkpoint"]
    header = read_header(files, checkpoint["name"], checkpoint["size_bytes"])
    if header.get("__metadata__", {}).get("format_version") == "1" and sampler.lacks_step_size:
        raise RecoveryError(
            "Its chains ran at a step size that neither its log nor the spec gives: add "
            "sampler.step_size, as the spec in any download of the job has it."
        )


def _has_step_size(sampler: dict[str, Any]) -> bool:
    step_size = sampler.get("step_size")
    return bool(step_size.get("initial", True) if isinstance(step_size, dict) else step_size)


def _logged(log: str, subject: str) -> list[dict[str, Any]]:
    """Parses each line that a worker logged on `subject`: a dict, or `name=value` pairs."""
    found = []
    for text in re.findall(rf"^\S+ \S+ INFO {subject}: (.*)$", log, re.MULTILINE):
        source = text if text.startswith("{") else f"dict({BEFORE_A_PAIR.sub(', ', text)})"
        try:
            found.append(_literal(ast.parse(source, mode="eval").body))
        except (SyntaxError, ValueError):
            continue  # A line that was cut short.
    return found


def _literal(node: ast.expr) -> Any:
    """The value of a Python literal, in which a call with keywords counts as a dict."""
    if isinstance(node, ast.Call):
        return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    return ast.literal_eval(node)
