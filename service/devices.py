"""The devices that jobs can run on, found through NVML so that the server never loads CUDA."""

import os
import platform
from dataclasses import dataclass
from itertools import takewhile

import psutil
import pynvml
from pydantic import BaseModel

CPU = "cpu"


class Device(BaseModel):
    id: str
    """What `run.device` calls it."""
    name: str
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    """By all programs. None where the device does not say."""


class NoSuchDeviceError(ValueError):
    """A job asks for a GPU that is not here."""


@dataclass(frozen=True)
class Hardware:
    gpus: dict[str, str]
    """The UUID of each of `cuda:0`, `cuda:1`, ..."""
    fault: str | None = None
    """Why no GPU was found although NVIDIA's driver is installed."""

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
        return cls({f"cuda:{index}": uuid for index, uuid in enumerate(visible)})

    def candidates(self, request: str) -> list[str]:
        """The devices that would satisfy a spec's `run.device`."""
        if not (found := matching(request, list(self.gpus))):
            cause = f" ({self.fault})" if self.fault else ""
            raise NoSuchDeviceError(
                f"The server has no device {request}{cause}: choose from "
                f"{', '.join([*self.gpus, CPU])}, or check nvidia-smi and CUDA_VISIBLE_DEVICES."
            )
        return found

    def describe(self) -> list[Device]:
        memory = psutil.virtual_memory()
        cpu = Device(
            id=CPU,
            name=f"{platform.machine()}, {os.cpu_count()} cores",
            memory_total_bytes=memory.total,
            memory_used_bytes=memory.total - memory.available,
        )
        return [*(_describe_gpu(*gpu) for gpu in self.gpus.items()), cpu]


def matching(request: str, gpus: list[str]) -> list[str]:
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
