"""Which queued jobs can start now, and what the others wait for. It reads and changes nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.filesize import decimal

from bnode.service.database.tables import Job
from bnode.service.devices import CPU, Device, NoSuchDeviceError

# Waiting this long is worth one level of priority, so no stream of urgent jobs starves another.
AGING_SECONDS = 600
# What CUDA's context and libraries take in every process, beside torch's allocator.
CONTEXT_BYTES = 1 << 30


class Decision(NamedTuple):
    """The device on which a queued job starts now, or else what it waits for."""

    job: Job
    device: str | None
    waiting_for: str | None
    whole_gpu: bool = False


@dataclass
class DeviceSlots:
    """A device, the number of jobs that it may run at once, and those that it runs."""

    device: Device
    slots: int
    jobs: list[Job] = field(default_factory=list)
    promised_to: Job | None = None
    """A job that waits for the device. No later job may take it first, lest that one starve."""
    whole_gpus: bool = False
    """Whether each slot is a GPU of its own."""
    closed: str | None = None
    """What every job has to wait for, if the device is out of use."""

    def reason_to_wait(self, job: Job) -> str | None:
        """What the job would have to wait for on this device. None if it can start."""
        name = self.device.id
        if self.closed:
            return self.closed
        if self.promised_to:
            return f"job {self.promised_to.id}, which is ahead of it for {name}"
        if len(self.jobs) >= self.slots:
            return f"a slot on {name}"
        if name == CPU or self.whole_gpus:
            return None
        if self.jobs and not all(each.shares_gpu for each in (job, *self.jobs)):
            return f"{name} to be free, as one of the jobs needs it whole"
        if self.jobs and self._spare_bytes() < _claimed_bytes(job):
            return f"{decimal(_claimed_bytes(job))} of {name} that other jobs hold"
        if not self.could_hold(job):
            return f"{decimal(_least_bytes(job))} of {name} that other programs hold"
        return None

    def is_too_small_for(self, job: Job) -> bool:
        return (self.device.memory_total_bytes or math.inf) < job.estimate_bytes

    def could_hold(self, job: Job) -> bool:
        """Whether the job would fit if our own jobs were gone."""
        ours = sum(each.held_bytes + CONTEXT_BYTES for each in self.jobs)
        total = self.device.memory_total_bytes or math.inf
        # An idle GPU holds a little for its driver, which must not keep a job waiting for ever.
        needed = min(_least_bytes(job), total - CONTEXT_BYTES)
        return self.device.id == CPU or self._free_bytes() + ours >= needed

    def _spare_bytes(self) -> float:
        """The memory that is free now, less what the running jobs may yet take."""
        taken = (each.held_bytes + CONTEXT_BYTES * bool(each.held_bytes) for each in self.jobs)
        return self._free_bytes() - sum(map(_claimed_bytes, self.jobs)) + sum(taken)

    def _free_bytes(self) -> float:
        total, used = self.device.memory_total_bytes, self.device.memory_used_bytes
        return math.inf if total is None else total - (used or 0)


def place(
    queued: Sequence[Job], targets: Sequence[DeviceSlots], candidates: Callable[[str], list[str]]
) -> Iterator[Decision]:
    """Decides on each queued job in order of priority and age, preferring the emptiest device.

    `candidates` gives the devices that satisfy a `run.device`. Each job that starts is added to the
    `jobs` of its target.
    """
    for job in sorted(queued, key=lambda job: job.queued_at - AGING_SECONDS * job.priority):
        try:
            suitable = [
                target for target in targets if target.device.id in candidates(job.device_request)
            ]
        except NoSuchDeviceError as error:
            yield Decision(job, None, f"a device. {error}")
            continue
        suitable = [target for target in suitable if not target.is_too_small_for(job)] or suitable
        suitable.sort(key=lambda target: len(target.jobs))
        if chosen := next((target for target in suitable if not target.reason_to_wait(job)), None):
            chosen.jobs.append(job)
            yield Decision(job, chosen.device.id, None, chosen.whole_gpus)
            continue
        reasons = dict.fromkeys(str(target.reason_to_wait(job)) for target in suitable)
        yield Decision(job, None, ", or ".join(reasons))
        for target in suitable:
            if target.could_hold(job):
                target.promised_to = target.promised_to or job


def _claimed_bytes(job: Job) -> int:
    return job.share_bytes + CONTEXT_BYTES


def _least_bytes(job: Job) -> int:
    return job.estimate_bytes + CONTEXT_BYTES
