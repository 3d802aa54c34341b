"""The schema. A change to it needs a revision in migrations/versions."""

from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from bnode.service.worker.checkpoint_files import CheckpointRecord


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINISHED = (State.SUCCEEDED, State.FAILED, State.CANCELLED)


class Failure(StrEnum):
    """The kinds of failure that a program may want to tell from the rest."""

    MEMORY = "memory"
    SOLVE = "solve"
    DIVERGED = "diverged"


class Table(DeclarativeBase):
    pass


class Job(Table):
    """One job. Times are seconds since the epoch, by the database's clock."""

    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)

    number: Mapped[int] = mapped_column(primary_key=True)
    """The order of submission."""
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    spec: Mapped[dict[str, Any]] = mapped_column(JSON)
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_sha256: Mapped[str]

    step: Mapped[int] = mapped_column(default=0)
    total_steps: Mapped[int]
    draws: Mapped[int] = mapped_column(default=0)
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    """The size of its shards and its checkpoint."""
    error: Mapped[str | None]
    failure: Mapped[str | None]
    """The `Failure` that the error tells of, if it is one of those."""
    warnings: Mapped[list[str]] = mapped_column(JSON)
    divergences: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list)
    """Each has the `chain`, the `step`, the step that the job went `back_to`, and the `cause`."""

    priority: Mapped[int]
    device_request: Mapped[str]
    estimate_bytes: Mapped[int] = mapped_column(BigInteger)
    """The least GPU memory with which it is worth starting."""
    share_bytes: Mapped[int] = mapped_column(BigInteger)
    """The most that it may take of a GPU that it shares."""
    shares_gpu: Mapped[bool] = mapped_column(default=True)
    held_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    """What its allocator holds of the GPU now."""
    waiting_for: Mapped[str | None]

    attempt: Mapped[int] = mapped_column(default=0)
    """How many workers it has had. Only the last may write."""
    crashes: Mapped[int] = mapped_column(default=0)
    """The number of workers that were lost since its last checkpoint."""
    checkpoint: Mapped[CheckpointRecord | None] = mapped_column(JSON)
    heartbeat_at: Mapped[float] = mapped_column(Double, default=0)
    pool: Mapped[str | None]
    device: Mapped[str | None]
    worker_host: Mapped[str | None]
    worker_pid: Mapped[int | None]
    engine: Mapped[str | None]
    engine_reason: Mapped[str | None]
    manifest: Mapped[dict[str, Any] | None] = mapped_column(JSON)
    environment: Mapped[dict[str, Any] | None] = mapped_column(JSON)
    evaluation: Mapped[dict[str, Any] | None] = mapped_column(JSON)

    submitted_at: Mapped[float] = mapped_column(Double)
    queued_at: Mapped[float] = mapped_column(Double)
    """When it was submitted, or last resumed."""
    started_at: Mapped[float | None] = mapped_column(Double)
    cancel_requested_at: Mapped[float | None] = mapped_column(Double)
    finished_at: Mapped[float | None] = mapped_column(Double)

    @property
    def chains(self) -> int:
        return int(self.spec["sampler"]["chains"])

    @property
    def checkpoint_step(self) -> int | None:
        return self.checkpoint["step"] if self.checkpoint else None


def _job_key() -> ForeignKey:
    return ForeignKey(Job.id, ondelete="CASCADE")


class DeletedJob(Table):
    """The id of a deleted job. Only this record lets the sweep delete the job's folder."""

    __tablename__ = "deleted_jobs"

    id: Mapped[str] = mapped_column(primary_key=True)


class Event(Table):
    __tablename__ = "events"
    # Clients resume from an id, so the id of a deleted event must never come back.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(_job_key(), index=True)
    kind: Mapped[str]
    data: Mapped[dict[str, Any]] = mapped_column(JSON)


class ShardRecord(Table):
    __tablename__ = "shards"

    job_id: Mapped[str] = mapped_column(_job_key(), primary_key=True)
    first_draw: Mapped[int] = mapped_column(primary_key=True)
    steps: Mapped[list[int]] = mapped_column(JSON)
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    attempt: Mapped[int]
    checksums: Mapped[str]


class StoreRecord(Table):
    """One row: the store that the shards and checkpoints are in."""

    __tablename__ = "store"

    owner: Mapped[str] = mapped_column(primary_key=True)
    """A random name for this database, which the store holds too."""
    url: Mapped[str]
    """Empty for the home, which may be moved."""


class MetricChunk(Table):
    __tablename__ = "metric_chunks"

    job_id: Mapped[str] = mapped_column(_job_key(), primary_key=True)
    chain: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    first_step: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[bytes]
    """Little-endian float64, one for each step. They keep NaN, and byte counts exactly."""


class Token(Table):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(unique=True)
    read_only: Mapped[bool]
    created_at: Mapped[float] = mapped_column(Double)


class PassRecord(Table):
    """A sign-in link that has not been used, or a browser's session that has not been ended."""

    __tablename__ = "passes"

    digest: Mapped[str] = mapped_column(primary_key=True)
    holder: Mapped[str]
    """`owner`, or the SHA-256 of a named token."""
    expires_at: Mapped[float] = mapped_column(Double)
