"""Warns of memory that grows steadily, while there is still time to do something about it."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
import psutil
import torch
from rich.filesize import decimal

from bnode.training.monitoring.memory import free_host_bytes
from bnode.training.observer import Columns

# Growth is a leak once it has been steady over so many stretches of so many steps.
STRETCHES, STRETCH_STEPS = 8, 64
LEAST_BYTES_PER_STEP = 4096
# What the database's and the allocator's caches may take on the host as a run settles.
CACHE_BYTES = 32 << 20


class LeakWatch:
    """Follows one metric's least value in each stretch, which a passing peak does not move.

    The first `expected_bytes` of growth are no leak, however steady.
    """

    def __init__(
        self,
        metric: str,
        free_bytes: Callable[[], int],
        warn: Callable[[str], None],
        expected_bytes: int = 0,
        round_steps: int = 1,
    ) -> None:
        self._metric, self._free_bytes, self._warn = metric, free_bytes, warn
        self._expected_bytes, self._lowest = expected_bytes, math.inf
        # Memory that is lost once a round would look unsteady in a shorter one.
        self._length = max(STRETCH_STEPS, round_steps)
        self._stretch: list[float] = []
        self._floors: deque[float] = deque(maxlen=STRETCHES + 1)
        self._warned = False

    def note(self, readings: Columns) -> None:
        """Takes the metrics of a round, each shaped [chain, step]."""
        self._stretch += readings[self._metric][0].tolist()
        while len(self._stretch) >= self._length:
            self._floors.append(min(self._stretch[: self._length]))
            del self._stretch[: self._length]
            self._lowest = min(self._lowest, self._floors[-1])
            unexplained = self._floors[-1] - self._lowest > self._expected_bytes
            if len(self._floors) > STRETCHES and unexplained and not self._warned:
                self._judge(np.diff(self._floors) / self._length)

    def _judge(self, slopes: np.typing.NDArray[np.float64]) -> None:
        slope = int(slopes.mean())
        if slope >= LEAST_BYTES_PER_STEP and slopes.min() >= slope / 4:
            self._warned = True
            self._warn(
                f"Memory seems to leak: {self._metric} has grown by {decimal(slope)} a step for "
                f"{STRETCHES * self._length} steps. At that rate it runs out in about "
                f"{self._free_bytes() // slope:,} more. Look for a custom layer that keeps its "
                "inputs or outputs."
            )


def watch_for_leaks(
    device: torch.device,
    limit_bytes: int | None,
    buffer_bytes: int,
    round_steps: int,
    warn: Callable[[str], None],
) -> list[LeakWatch]:
    """A buffer on the host counts as resident only as it is filled, which looks like a leak."""

    def free_ram_bytes() -> int:
        return free_host_bytes(psutil.virtual_memory().available)

    def free_gpu_bytes() -> int:
        reachable = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        return min(reachable, limit_bytes or reachable) - torch.cuda.memory_allocated(device)

    watches = [
        LeakWatch("host_rss_bytes", free_ram_bytes, warn, buffer_bytes + CACHE_BYTES, round_steps)
    ]
    if device.type == "cuda":
        watches.append(LeakWatch("gpu_allocated_bytes", free_gpu_bytes, warn, 0, round_steps))
    return watches
