"""A job as the API shows it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, computed_field

from bnode.service.database.listing import Listed, Listing
from bnode.service.database.tables import Job, State
from bnode.service.devices import CPU


class Worker(BaseModel):
    host: str
    pid: int


class _Status(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    state: State
    waiting_for: str | None
    attempt: int
    step: int
    total_steps: int
    checkpoint_step: int | None
    draws: int
    device: str | None
    engine: str | None
    engine_reason: str | None
    worker_host: str | None = Field(exclude=True)
    worker_pid: int | None = Field(exclude=True)
    share_bytes: int = Field(exclude=True)
    shares_gpu: bool = Field(exclude=True)
    error: str | None
    warnings: list[str]
    submitted_at: datetime
    started_at: datetime | None
    cancel_requested_at: datetime | None
    finished_at: datetime | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worker(self) -> Worker | None:
        return Worker(host=str(self.worker_host), pid=self.worker_pid) if self.worker_pid else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gpu_share_bytes(self) -> int | None:
        """The most that it may take of a GPU that other jobs may use too."""
        return self.share_bytes if self.shares_gpu and self.device not in (None, CPU) else None


class JobView(_Status):
    spec: dict[str, Any]

    @classmethod
    def of(cls, job: Job) -> "JobView":
        return cls.model_validate(job)


class JobPage(BaseModel):
    items: list[JobView]
    next_cursor: int | None


LISTING = Listing(_Status.model_fields)


def view_json(row: Listed) -> str:
    """A JobView, from a row of LISTING."""
    status = _Status.model_validate(row).model_dump_json()
    return f'{status.removesuffix("}")},"spec":{row["spec_json"]}}}'
