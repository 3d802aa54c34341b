"""The memory that a job is expected to need, and the refusal of one that could never fit."""

import math
from typing import Any, NamedTuple

from rich.filesize import decimal

from bnode.service.devices import CPU, Hardware, NoSuchDeviceError
from bnode.service.scheduling.ray.cluster import Cluster
from bnode.spec.job import BaseSpec, ResolvedJob
from bnode.spec.section import Mistake, SpecError
from bnode.tasks.registry import task_of

# A job's share of a GPU leaves room for solves that grow longer, and for the allocator's waste.
SHARE_FACTOR, SHARE_MARGIN_BYTES = 2, 256 << 20

Inventory = Hardware | Cluster
"""The devices that jobs are admitted to: this machine's, or a cluster's."""


class Admission(NamedTuple):
    """A resolved job, with the devices that could run it and the memory that it needs."""

    resolved: ResolvedJob[BaseSpec]
    devices: list[str]
    estimate_bytes: int
    """Its estimated peak of memory on a GPU."""

    @property
    def limit_bytes(self) -> int | None:
        return self.resolved.spec.run.memory_limit_bytes

    @property
    def needed_bytes(self) -> int:
        """The least memory to start with. The user's own limit is trusted over the estimate."""
        return self.limit_bytes or self.estimate_bytes

    @property
    def share_bytes(self) -> int:
        return self.limit_bytes or SHARE_FACTOR * self.estimate_bytes + SHARE_MARGIN_BYTES

    @property
    def columns(self) -> dict[str, Any]:
        """The columns of the job's row that come from its spec."""
        spec = self.resolved.spec
        return {
            "name": spec.name,
            "spec": spec.model_dump(mode="json"),
            "total_steps": spec.run.steps,
            "priority": spec.run.priority,
            "device_request": _device_request(spec),
            "estimate_bytes": self.needed_bytes,
            "share_bytes": self.share_bytes,
        }

    @property
    def warnings(self) -> list[str]:
        if self.estimate_bytes <= self.needed_bytes:
            return list(self.resolved.warnings)
        return [
            *self.resolved.warnings,
            f"The job will probably need {decimal(self.estimate_bytes)}, which is more than "
            "run.memory_limit_bytes allows.",
        ]


def least_stored_bytes(resolved: ResolvedJob[BaseSpec]) -> int:
    """The least that a finished job stores: its draws, and the positions in its checkpoint."""
    spec, draw_bytes = resolved.spec, task_of(resolved.spec).draw_bytes(resolved)
    return spec.sampler.chains * draw_bytes * (len(spec.kept_steps) + 1)


def admit(resolved: ResolvedJob[BaseSpec], hardware: Inventory, quota_bytes: int = 0) -> Admission:
    """Finds the devices that could run a job.

    Raises a SpecError if none ever could, or if the job alone would pass the quota.
    """
    spec, task = resolved.spec, task_of(resolved.spec)
    if 0 < quota_bytes < (stored := least_stored_bytes(resolved)):
        message = (
            f"The job would store at least {decimal(stored)}, and the quota for all jobs is "
            f"{decimal(quota_bytes)}: raise this in a new job, ask for fewer steps, or raise the "
            "server's BNODE_QUOTA_BYTES."
        )
        raise SpecError(Mistake("run.thin", message))
    try:
        devices = hardware.candidates(_device_request(spec))
    except NoSuchDeviceError as error:
        raise SpecError(Mistake("run.device", str(error))) from None
    if not task.uses_gpu:
        return Admission(resolved, devices, estimate_bytes=0)
    sizes = (each.memory_total_bytes for each in hardware.describe() if each.id in devices)
    largest = max(size or math.inf for size in sizes)
    limit = spec.run.memory_limit_bytes
    estimated = task.memory_bytes(resolved, min(largest, limit or largest))
    admission = Admission(resolved, devices, estimated)
    if admission.needed_bytes > largest:
        has = f"{'the machine' if devices == [CPU] else 'the GPU'} has {decimal(int(largest))}"
        if limit:
            raise SpecError(Mistake("run.memory_limit_bytes", f"Lower this, as {has}."))
        message = (
            f"The job needs about {decimal(estimated)}, and {has}: {task.too_large.message}. "
            "To try anyway, set run.memory_limit_bytes."
        )
        raise SpecError(Mistake(task.too_large.field, message))
    return admission


def _device_request(spec: BaseSpec) -> str:
    if task_of(spec).uses_gpu:
        return spec.run.device
    if spec.run.device not in ("auto", CPU):
        raise NoSuchDeviceError(f"A {spec.task} job runs on the CPU: use auto or cpu.")
    return CPU
