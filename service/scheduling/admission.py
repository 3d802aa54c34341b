"""The memory that a job is expected to need, and the refusal of one that could never fit."""

import math
from typing import Any, NamedTuple

from rich.filesize import decimal

from bnode.service.devices import CPU, NoSuchDeviceError
from bnode.service.scheduling.inventory import Inventory
from bnode.spec.dynamics.resolve import ResolvedSeries
from bnode.spec.network import estimate
from bnode.spec.section import Mistake, SpecError
from bnode.spec.tasks import AnyResolved

# A job's share of a GPU leaves room for solves that grow longer, and for the allocator's waste.
SHARE_FACTOR, SHARE_MARGIN_BYTES = 2, 256 << 20


class Admission(NamedTuple):
    resolved: AnyResolved
    devices: list[str]
    estimate_bytes: int
    """Of the peak, on a GPU."""

    @property
    def limit_bytes(self) -> int | None:
        return self.resolved.spec.run.memory_limit_bytes

    @property
    def needed_bytes(self) -> int:
        """The user's own limit is trusted over the estimate."""
        return self.limit_bytes or self.estimate_bytes

    @property
    def share_bytes(self) -> int:
        return self.limit_bytes or SHARE_FACTOR * self.estimate_bytes + SHARE_MARGIN_BYTES

    @property
    def columns(self) -> dict[str, Any]:
        """What the job's row holds of this."""
        spec = self.resolved.spec
        return {
            "name": spec.name,
            "spec": spec.model_dump(mode="json"),
            "total_steps": spec.run.steps,
            "priority": spec.run.priority,
            "device_request": spec.run.device,
            "estimate_bytes": self.needed_bytes,
            "share_bytes": self.share_bytes,
        }

    @property
    def warnings(self) -> list[str]:
        if self.estimate_bytes <= self.needed_bytes:
            return self.resolved.warnings
        return [
            *self.resolved.warnings,
            f"The job will probably need {decimal(self.estimate_bytes)}, which is more than "
            "run.memory_limit_bytes allows.",
        ]


def admit(resolved: AnyResolved, hardware: Inventory) -> Admission:
    spec = resolved.spec
    try:
        devices = hardware.candidates(spec.run.device)
    except NoSuchDeviceError as error:
        raise SpecError(Mistake("run.device", str(error))) from None
    if isinstance(resolved, ResolvedSeries):
        return Admission(resolved, devices, estimate_bytes=0)
    sizes = (each.memory_total_bytes for each in hardware.describe() if each.id in devices)
    largest = max(size or math.inf for size in sizes)
    limit = spec.run.memory_limit_bytes
    estimated = estimate.gpu_memory_bytes(*resolved, min(largest, limit or largest))
    admission = Admission(resolved, devices, estimated)
    if admission.needed_bytes > largest:
        has = f"{'the machine' if devices == [CPU] else 'the GPU'} has {decimal(int(largest))}"
        if limit:
            raise SpecError(Mistake("run.memory_limit_bytes", f"Lower this, as {has}."))
        message = (
            f"The job needs about {decimal(estimated)}, and {has}: lower this or sampler.chains, "
            "or shrink the model. To try anyway, set run.memory_limit_bytes."
        )
        raise SpecError(Mistake("data.batch_size", message))
    return admission
