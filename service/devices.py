"""The devices that jobs can run on, found through NVML so that the server never loads CUDA."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

import psutil
import pynvml
from pydantic import BaseModel

from bnode.training.checks.gpu_support import unsupported_reason

CPU = "cpu"


class Device(BaseModel):
    id: str
    """The device's name in a spec's `run.device`."""
    name: str
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    """The memory that all programs use together. None if the device does not report it."""


class NoSuchDeviceError(ValueError):
    """A job asks for a GPU that is not here."""


@dataclass(frozen=True)
class Hardware:
    """The GPUs of this machine."""

    gpus: dict[str, str]
    """The UUID of each of `cuda:0`, `cuda:1`, ... that the installed torch can use."""
    fault: str | None = None
    """Why no GPU can be used although NVIDIA's driver is installed."""
    unsupported: dict[str, str] = field(default_factory=dict)
    """Why torch cannot use each of the other GPUs, which keep their numbers."""

    @classmethod
    def discover(cls) -> "Hardware":
        try:
            pynvml.nvmlInit()
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            uuids = [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
        except pynvml.NVMLError_LibraryNotFound:
            return cls({})
        except pynvml.NVMLError as error:
            return cls({}, f"NVIDIA's driver reports {str(error)!r}")
        visible = visible_gpus(uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
        found = {f"cuda:{index}": uuid for index, uuid in enumerate(visible)}
        reasons = {name: why for name, uuid in found.items() if (why := unsupported_reason(uuid))}
        usable = {name: uuid for name, uuid in found.items() if name not in reasons}
        return cls(usable, None if usable else next(iter(reasons.values()), None), reasons)

    def candidates(self, request: str) -> list[str]:
        """The devices that would satisfy a spec's `run.device`."""
        if found := matching(request, list(self.gpus)):
            return found
        others = ", ".join([*self.gpus, CPU])
        if unusable := matching(request, list(self.unsupported)):
            raise NoSuchDeviceError(
                f"The server cannot use {request}, because {self.unsupported[unusable[0]]}. Or "
                f"choose from {others}."
            )
        cause = f" ({self.fault})" if self.fault and not self.unsupported else ""
        raise NoSuchDeviceError(
            f"The server has no device {request}{cause}: choose from {others}, or check "
            "nvidia-smi and CUDA_VISIBLE_DEVICES."
        )

    def describe(self) -> list[Device]:
        memory = psutil.virtual_memory()
        cpu = Device(
            id=CPU,
            name=f"{platform.machine()}, {os.cpu_count()} cores",
            memory_total_bytes=memory.total,
            memory_used_bytes=memory.total - memory.available,
        )
        return [*(_describe_gpu(*gpu) for gpu in self.gpus.items()), cpu]


def worker_device(placed_on: str, request: str, warn: Callable[[str], None]) -> str:
    """The torch device of a worker, which sees only its own GPU: `cpu` or `cuda`.

    `placed_on` is the device that the scheduler chose, and `request` is the spec's `run.device`.
    A server checks its own GPUs before it places a job, but it cannot check a cluster's.
    """
    if placed_on == CPU:
        return CPU
    if (reason := Hardware.discover().unsupported.get("cuda:0")) is None:
        return "cuda"
    if request != "auto":
        raise NoSuchDeviceError(f"The job cannot use its GPU, because {reason}.")
    warn(f"The job runs on the CPU, because {reason}.")
    return CPU


def matching(request: str, gpus: list[str]) -> list[str]:
    """The devices, out of the CPU and these GPUs, that a spec's `run.device` allows."""
    if request == CPU or (request == "auto" and not gpus):
        return [CPU]
    return [gpu for gpu in gpus if request in ("auto", "cuda", gpu)]


def visible_gpus(uuids: list[str], listed: str | None) -> list[str]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does, up to the first entry that names no GPU."""

    def lookup(entry: str) -> str:
        if entry.isdecimal():
            return uuids[int(entry)] if int(entry) < len(uuids) else ""
        if entry.startswith("MIG-"):
            return entry
        matches = [uuid for uuid in uuids if entry and uuid.startswith(entry)]
        return matches[0] if len(matches) == 1 else ""

    if listed is None:
        return uuids
    return list(takewhile(bool, (lookup(entry.strip()) for entry in listed.split(","))))


def _describe_gpu(device_id: str, uuid: str) -> Device:
    name, total, used = uuid, None, None
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        name = pynvml.nvmlDeviceGetName(handle)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total, used = memory.total, memory.used
    except pynvml.NVMLError:
        pass  # A GPU that shares the host's memory has no figures of its own.
    return Device(id=device_id, name=name, memory_total_bytes=total, memory_used_bytes=used)
