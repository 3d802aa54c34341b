"""`job.json`: a job's row and index of shards, kept in its folder so that it outlives the database.

A worker writes it before its first shard and again as it ends.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy.orm import Session

from bnode.posterior.storage.shards import Shard
from bnode.posterior.stores import Store
from bnode.service.database.draws import shards_of
from bnode.service.database.tables import Job, State

JOB_FILE = "job.json"
FORMAT, FORMAT_VERSION = "bnode-job", 1
READ_AT_ONCE_BYTES = 1 << 20

# The columns that are set when a job is submitted, while it runs, and when it ends.
SUBMISSION = (
    *("name", "spec", "total_steps", "request_sha256", "submitted_at"),
    *("priority", "device_request", "estimate_bytes", "share_bytes"),
)
RESULTS = (
    *("step", "checkpoint", "manifest", "evaluation", "warnings", "divergences"),
    *("started_at", "device", "engine", "engine_reason", "environment"),
)
ENDING = ("attempt", "state", "error", "finished_at")
COLUMNS = (*SUBMISSION, *RESULTS, *ENDING)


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
        return cls({name: getattr(job, name) for name in COLUMNS}, shards_of(session, job))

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
            row = {name: document["job"][name] for name in COLUMNS}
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
