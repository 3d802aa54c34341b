"""Time and memory, read at every step without making the host wait for the device."""

import contextlib
import math
import mmap
import os
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
import pynvml
import torch

from bnode.training.observer import Columns


class Meter(Protocol):
    def read(self) -> None:
        """Call after launching each step."""
        ...

    def read_round(self) -> None:
        """Call after launching a round's last step, so that slow readings overlap its work.

        It returns when the device has finished the round.
        """
        ...

    def collect(self, applied: int) -> Columns:
        """The readings of the round's first `applied` steps.

        A step's time runs from the end of the one before, so waits and lost launches count too.
        """
        ...


class CpuMeter:
    def __init__(self) -> None:
        self._marks = [time.perf_counter()]
        self._resident: list[int] = []

    def read(self) -> None:
        self._marks.append(time.perf_counter())
        self._resident.append(resident_bytes())

    def read_round(self) -> None:
        pass

    def collect(self, applied: int) -> Columns:
        columns = {
            "step_seconds": np.diff(self._marks[: applied + 1]),
            "host_rss_bytes": np.array(self._resident[:applied], dtype=np.float64),
        }
        self._marks, self._resident = [self._marks[applied]], []
        return columns


class CudaMeter:
    BYTES = ("host_rss_bytes", "gpu_allocated_bytes", "gpu_reserved_bytes", "gpu_peak_bytes")

    def __init__(self, hidden_bytes: Callable[[], int], warn: Callable[[str], None]) -> None:
        self._hidden_bytes = hidden_bytes
        self._rows: list[tuple[int, int, int, int]] = []
        self._nvml_device = _nvml_device()
        self._read_process()
        if math.isnan(self._process_bytes):
            warn(
                "NVML does not list this process, as happens in some containers, so "
                "gpu_process_bytes is null. The other memory readings are not affected."
            )
        torch.cuda.reset_peak_memory_stats()
        self._marks, self._lost_seconds = deque([_timestamp()]), 0.0

    def read(self) -> None:
        self._marks.append(_timestamp())
        # The flat memory_stats() and memory_allocated() cost several times as much.
        counters = torch.cuda.memory_stats_as_nested_dict()
        torch.cuda.reset_peak_memory_stats()
        allocated, reserved = counters["allocated_bytes"]["all"], counters["reserved_bytes"]["all"]
        peak = max(allocated["peak"], allocated["current"] + self._hidden_bytes())
        self._rows.append((resident_bytes(), allocated["current"], reserved["current"], peak))

    def read_round(self) -> None:
        self._read_process()
        self._table, self._rows = np.array(self._rows, dtype=np.float64), []
        seconds = []
        while len(self._marks) > 1:
            self._marks[1].synchronize()
            seconds.append(self._marks.popleft().elapsed_time(self._marks[0]) / 1000)
        self._seconds = np.array([self._lost_seconds + seconds[0], *seconds[1:]])

    def collect(self, applied: int) -> Columns:
        self._lost_seconds = self._seconds[applied:].sum()
        return dict(zip(self.BYTES, self._table[:applied].T, strict=True)) | {
            "step_seconds": self._seconds[:applied],
            "gpu_process_bytes": np.full(applied, self._process_bytes, dtype=np.float64),
        }

    def _read_process(self) -> None:
        self._process_bytes = math.nan
        if self._nvml_device is not None:
            with contextlib.suppress(pynvml.NVMLError):
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(self._nvml_device):
                    if process.pid == os.getpid() and process.usedGpuMemory is not None:
                        self._process_bytes = process.usedGpuMemory


def meter_for(
    device: torch.device, warn: Callable[[str], None], hidden_bytes: Callable[[], int] = int
) -> Meter:
    """Its clock starts now."""
    return CudaMeter(hidden_bytes, warn) if device.type == "cuda" else CpuMeter()


def readings_of_round(meter: Meter, shape: tuple[int, int]) -> Columns:
    """Reads the meter once for a whole round, and gives columns shaped [chain, step]."""
    meter.read()
    meter.read_round()
    readings = meter.collect(1)
    readings["step_seconds"] = readings["step_seconds"] / shape[1]
    return {name: np.broadcast_to(column, shape) for name, column in readings.items()}


def resident_bytes() -> int:
    """In one system call. psutil makes seven, and after each would queue for the interpreter."""
    return int(os.pread(_memory_figures(), 128, 0).split()[1]) * mmap.PAGESIZE


@cache
def _memory_figures() -> int:
    return os.open("/proc/self/statm", os.O_RDONLY)


def _timestamp() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _nvml_device() -> object | None:
    uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
    try:
        pynvml.nvmlInit()
        device: object = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:
        return None
    return device
