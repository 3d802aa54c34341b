"""A job as its folder has it, which is ahead of its row once a backup has been restored.

`job.json` holds the job's row and index of shards, so that they outlive the database. A worker
writes it before its first shard and again as it ends.

Whatever deletes or overwrites a job's files asks here first, since to an old database the draws
that were committed after it look abandoned.

The files alone show which of them were committed. A worker commits every shard up to a step before
it writes that step's checkpoint, so the shards up to the newest whole checkpoint were committed.
Later shards may hold draws that had diverged.
"""

import hashlib
import json
import re
from bisect import bisect_right
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from sqlalchemy import delete
from sqlalchemy.orm import Session

from bnode.posterior.storage.shards import Shard, block_checksums
from bnode.posterior.stores import Store
from bnode.service.database import draws, jobs
from bnode.service.database.connection import now
from bnode.service.database.tables import Job, ShardRecord, State
from bnode.service.settings import DRAWS
from bnode.service.worker.checkpoint_files import READ_AT_ONCE_BYTES, CheckpointRecord
from bnode.spec.extension import extend
from bnode.tasks.registry import stored_spec

JOB_FILE = "job.json"
FORMAT, FORMAT_VERSION = "bnode-job", 1

# The columns that are set when a job is submitted, while it runs, and when it ends.
SUBMISSION = (
    *("name", "spec", "total_steps", "request_sha256", "submitted_at"),
    *("priority", "device_request", "estimate_bytes", "share_bytes"),
)
RESULTS = (
    *("step", "checkpoint", "manifest", "evaluation", "warnings", "divergences"),
    *("started_at", "device", "engine", "engine_reason", "environment"),
)
ENDING = ("attempt", "state", "error", "failure", "finished_at")
COLUMNS = (*SUBMISSION, *RESULTS, *ENDING)
WORKER_FILE = re.compile(
    rf"(?P<kind>{DRAWS}/|checkpoint-)(?P<position>\d+)-(?P<attempt>\d+)\.safetensors"
    r"(?P<partial>\.partial)?"
)
"""Matches the names of shards and checkpoints within a job's folder."""
HEADER_LENGTH_BYTES = 8


class RecoveryError(RuntimeError):
    """A job's folder does not hold enough to bring the job back. The message says what it lacks."""


@dataclass(frozen=True)
class JobFile:
    """A snapshot of a job, taken from the database or from the job's folder."""

    row: dict[str, Any]
    """The job's columns. Its state is `running` if the attempt may have written more since."""
    shards: list[Shard]

    @classmethod
    def of(cls, session: Session, job: Job) -> "JobFile":
        return cls({name: getattr(job, name) for name in COLUMNS}, draws.shards_of(session, job))

    @classmethod
    def read(cls, files: Store) -> "JobFile | None":
        """The `job.json` in a job's folder, if any. Raises a RecoveryError if it is unreadable."""
        content = bytearray()
        while part := files.read(JOB_FILE, len(content), len(content) + READ_AT_ONCE_BYTES):
            content += part
        if not content:
            return None
        try:
            document = json.loads(content)
            if document["format_version"] > FORMAT_VERSION:
                raise RecoveryError(f"A newer bnode wrote its {JOB_FILE}: upgrade bnode.")
            stored = {"failure": None} | document["job"]  # The one column that may be absent.
            row = {name: stored[name] for name in COLUMNS}
            return cls(row, [Shard(**shard) for shard in document["shards"]])
        except (ValueError, KeyError, TypeError):
            raise RecoveryError(f"Its {JOB_FILE} is damaged: restore or delete it.") from None

    def write(self, files: Store) -> None:
        document = {"format": FORMAT, "format_version": FORMAT_VERSION, "job": self.row}
        shards = [asdict(shard) for shard in self.shards]
        files.write(JOB_FILE, json.dumps(document | {"shards": shards}).encode())

    def changed(self, **columns: Any) -> "JobFile":
        return JobFile(self.row | columns, self.shards)

    @property
    def draws(self) -> int:
        return sum(len(shard.steps) for shard in self.shards)

    @property
    def checkpoint_step(self) -> int:
        return int(self.row["checkpoint"]["step"]) if self.row["checkpoint"] else 0

    @property
    def first_unlisted_attempt(self) -> int:
        """The first attempt that may have committed more than this snapshot lists."""
        attempt = int(self.row["attempt"])
        return attempt if self.row["state"] == State.RUNNING else attempt + 1

    @property
    def progress(self) -> tuple[int, int]:
        """A key by which the snapshots of one job sort from earliest to latest."""
        return self.draws, self.checkpoint_step


class _WorkerFile(NamedTuple):
    position: int
    """A shard's first draw, or a checkpoint's step."""
    attempt: int
    name: str
    size_bytes: int


def newer_snapshot(files: Store, listed: JobFile) -> JobFile | None:
    """The job as its folder `files` has it, if that is ahead of the database's `listed`."""
    if (saved := JobFile.read(files)) is None:
        last_listed = max((shard.attempt for shard in listed.shards), default=1)
        found = with_unlisted_work(files, listed, first_attempt=last_listed)
    else:
        newer = max(saved, listed, key=lambda snapshot: snapshot.progress)
        found = with_unlisted_work(files, newer, saved.first_unlisted_attempt)
    return found if found.progress > listed.progress else None


def restore_progress(session: Session, job: Job, snapshot: JobFile) -> None:
    """Gives a job the snapshot's draws, checkpoint and report, but never a shorter run."""
    extended_since = job.total_steps > snapshot.row["total_steps"]
    for name in RESULTS if extended_since else (*SUBMISSION, *RESULTS):
        if snapshot.row[name] is not None:
            setattr(job, name, snapshot.row[name])
    session.execute(delete(ShardRecord).filter_by(job_id=job.id))
    job.stored_bytes = job.checkpoint["size_bytes"] if job.checkpoint else 0
    for shard in snapshot.shards:
        draws.add_shard(session, job, shard)


def restore_state(session: Session, job: Job, snapshot: JobFile) -> None:
    """Gives a job that has no worker the state in which the snapshot's attempt ended.

    If that attempt did not finish the run, a queued job stays queued and any other can be resumed.
    """
    row = snapshot.row
    job.attempt = max(job.attempt, row["attempt"])
    if row["state"] in (State.SUCCEEDED, State.FAILED) and row["total_steps"] == job.total_steps:
        ending = row["error"], row["finished_at"], row["failure"]
        jobs.record_ending(session, job, State(row["state"]), *ending)
    elif job.state == State.SUCCEEDED:
        jobs.record_ending(session, job, State.CANCELLED, None, now(session))


def with_unlisted_work(files: Store, known: JobFile, first_attempt: int) -> JobFile:
    """Adds to `known` the shards and checkpoint that `first_attempt` and later attempts committed.

    `files` is the job's folder. Raises a RecoveryError if the shards there do not hold the draws
    that the job's spec keeps.
    """
    checkpoints, shards = _worker_files(files, first_attempt)
    later = (each for each in reversed(checkpoints) if each.position > known.checkpoint_step)
    whole = (each for each in later if read_header(files, each.name, each.size_bytes))
    if (newest := next(whole, None)) is None:
        return known
    step = newest.position
    found = [*known.shards, *_shards_up_to(step, files, shards, known.draws)]
    spec = stored_spec(known.row["spec"])
    if step > spec.run.steps:
        spec = extend(spec, step - spec.run.steps)
    stored, due = [each for shard in found for each in shard.steps], spec.kept_steps
    if stored != list(due[: max(len(stored), bisect_right(due, step))]):
        raise RecoveryError(
            f"Up to its checkpoint at step {step:,}, its shards hold {_in_words(stored)}, but its "
            f"spec keeps {_in_words(list(due[: bisect_right(due, step)]))}: restore the missing "
            "shards, or correct the spec's run.burn_in and run.thin."
        )
    sha256, _ = _digests(files, newest)
    return JobFile(known.row, found).changed(
        spec=spec.model_dump(mode="json"),
        total_steps=spec.run.steps,
        step=max([step, known.row["step"], *stored[-1:]]),
        checkpoint=CheckpointRecord(
            step=step, name=newest.name, size_bytes=newest.size_bytes, sha256=sha256
        ),
        attempt=max(newest.attempt, known.row["attempt"]),
        state=State.RUNNING,
    )


def read_header(files: Store, name: str, size_bytes: int) -> dict[str, Any]:
    """The header of a safetensors file. It is empty if the file is not whole."""
    length = int.from_bytes(files.read(name, 0, HEADER_LENGTH_BYTES), "little")
    if not HEADER_LENGTH_BYTES < (start := HEADER_LENGTH_BYTES + length) <= size_bytes:
        return {}
    try:
        header = dict(json.loads(files.read(name, HEADER_LENGTH_BYTES, start)))
        end = max(each["data_offsets"][1] for each in header.values() if "data_offsets" in each)
        return header if start + end == size_bytes else {}
    except (ValueError, TypeError, LookupError):
        return {}


def _worker_files(files: Store, first_attempt: int) -> tuple[list[_WorkerFile], list[_WorkerFile]]:
    """The checkpoints and the shards, each in order of position and then of attempt."""
    checkpoints, shards = list[_WorkerFile](), list[_WorkerFile]()
    for name, size_bytes, _ in files.entries():
        match = WORKER_FILE.fullmatch(name)
        if match and not match["partial"] and (attempt := int(match["attempt"])) >= first_attempt:
            file = _WorkerFile(int(match["position"]), attempt, name, size_bytes)
            (checkpoints if match["kind"] == "checkpoint-" else shards).append(file)
    return sorted(checkpoints), sorted(shards)


def _shards_up_to(step: int, files: Store, written: list[_WorkerFile], draw: int) -> list[Shard]:
    """The consecutive whole shards from index `draw` on that begin no later than `step`."""
    # An attempt writes a draw again only if none before it committed that draw, so the last wins.
    by_first_draw, shards = {file.position: file for file in written}, []
    while file := by_first_draw.get(draw):
        header = read_header(files, file.name, file.size_bytes)
        if not header or (steps := json.loads(header["__metadata__"]["steps"]))[0] > step:
            break
        sha256, checksums = _digests(files, file)
        shards.append(Shard(draw, steps, file.size_bytes, sha256, file.attempt, checksums))
        draw += len(steps)
    return shards


def _digests(files: Store, file: _WorkerFile) -> tuple[str, str]:
    """A file's SHA-256, and the checksums of its blocks."""
    sha256, checksums = hashlib.sha256(), []
    for start in range(0, file.size_bytes, READ_AT_ONCE_BYTES):
        sha256.update(part := files.read(file.name, start, start + READ_AT_ONCE_BYTES))
        checksums.append(block_checksums(part))
    return sha256.hexdigest(), "".join(checksums)


def _in_words(steps: list[int]) -> str:
    return f"{len(steps):,} draws, of steps {steps[0]:,} to {steps[-1]:,}" if steps else "no draw"
