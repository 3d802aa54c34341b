"""A job's memory limit, and plain words for running into it or into the device's end."""

import re
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch
from rich.filesize import decimal

from bnode.models.network.fused.network import load_cpu_kernels
from bnode.training.failures import JobError

UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


class OutOfMemoryError(JobError):
    """The job needed more than its device, or its share of the device, could give."""


@contextmanager
def limited_memory(device: torch.device, limit_bytes: int | None) -> Iterator[None]:
    """An allocation past the limit fails. What CUDA or the interpreter holds does not count."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if limit_bytes and device.type == "cuda":
        total_bytes = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, limit_bytes / total_bytes), device)
    elif limit_bytes:
        load_cpu_kernels()  # LLVM ends the process if it runs into the limit.
        ceiling = psutil.Process().memory_info().data + min(limit_bytes, free_host_bytes(1 << 60))
        resource.setrlimit(resource.RLIMIT_DATA, (ceiling, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def free_host_bytes(at_most: int) -> int:
    """What the process may still allocate."""
    ceiling, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling == resource.RLIM_INFINITY:
        return at_most
    return min(at_most, ceiling - psutil.Process().memory_info().data)


@contextmanager
def explaining_memory(
    phase: Callable[[], str], limit_bytes: int | None, advice: str
) -> Iterator[None]:
    """In the message, `phase` follows the word "while", and `advice` the words "To fix it"."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_gpu = isinstance(error, torch.OutOfMemoryError)
        if not (on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
            raise
        held = torch.cuda.memory_reserved() if on_gpu else psutil.Process().memory_info().rss
        found = re.search(rf"allocate ([\d.]+) ({'|'.join(UNITS)})", str(error))
        wanted = (
            f" and wanted {decimal(int(float(found[1]) * UNITS[found[2]]))} more" if found else ""
        )
        limit = f" Its limit is {decimal(limit_bytes)}." if limit_bytes else ""
        raising = "raise run.memory_limit_bytes, " if limit_bytes else ""
        raise OutOfMemoryError(
            f"The job ran out of {'GPU' if on_gpu else 'host'} memory while {phase()}. It held "
            f"{decimal(held)}{'' if on_gpu else ', Python and torch included,'}{wanted}.{limit} "
            f"To fix it, {raising}{advice}"
        ) from error
