"""Carries draws from the device to shards on disk, in bounded memory.

A kept step's weights are copied aside on the device. Once its round is known to be applied they
cross, on a side stream, into one of a few pinned slabs. Background threads turn slabs into shards,
and one more writes those in order. When every slab is waiting for the disk, so does the chain.
"""

import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bnode.posterior.header import VALUE_BYTES
from bnode.posterior.manifest import DrawLayout
from bnode.posterior.shards import Encoded, encode_shard
from bnode.training.quarantine import Quarantine

SLABS = 6
# Checksums take longer than a fast disk does.
ENCODERS = 4
MAX_TASKS = 3 * SLABS
SLAB_BYTES = 16 << 20
# A slab is written before it is full once it is this old, so that a running job has draws to show.
SLAB_SECONDS = 2.0


class Outbox:
    def __init__(self, quarantine: Quarantine, manifest: DrawLayout, device: torch.device) -> None:
        self._quarantine, self._manifest = quarantine, manifest
        self.stored_step = quarantine.announced[-1].steps[-1] if quarantine.announced else 0
        """The draws up to this step are there from an earlier attempt."""
        draw = manifest.chains, manifest.parameter_count
        shape = max(1, SLAB_BYTES // (VALUE_BYTES * math.prod(draw))), *draw
        self._staging = torch.empty(shape, device=device)
        self._staged_steps: list[int] = []
        self.buffer_bytes = (2 * SLABS + 1) * self._staging.nbytes

        self._streams: Any = torch.get_device_module(device)  # On the CPU these do nothing.
        self._side_stream, self._copied = self._streams.Stream(), self._streams.Event()

        pinned = device.type == "cuda"
        self._free = [torch.empty(shape, pin_memory=pinned) for _ in range(SLABS)]
        self._slab, self._slab_steps, self._slab_opened = self._free.pop(), list[int](), 0.0
        # A new thread starts on GPU 0, and would open a context there to wait for an event.
        self._encoders = ThreadPoolExecutor(
            ENCODERS, "encoder", self._streams.set_device, (device,)
        )
        self._writer = ThreadPoolExecutor(1, "shard-writer")
        self._tasks: deque[Future[Tensor | None]] = deque()
        self._good_step = self._last_sent_step = 0

    @property
    def room(self) -> int:
        """The most draws that may be staged before the next `release`."""
        return len(self._slab) - len(self._slab_steps)

    def stage(self, step: int, positions: Sequence[Tensor]) -> None:
        if not self._staged_steps:
            self._copied.wait()
        for row, position in zip(self._staging[len(self._staged_steps)], positions, strict=True):
            row.copy_(position)
        self._staged_steps.append(step)

    def release(self, last_applied_step: int) -> None:
        """Sends on the staged draws up to that step, and drops the others."""
        steps = [step for step in self._staged_steps if step <= last_applied_step]
        self._staged_steps.clear()
        if steps:
            if not self._slab_steps:
                self._slab_opened = time.monotonic()
            rows = self._slab[len(self._slab_steps) :][: len(steps)]
            self._side_stream.wait_stream(self._streams.current_stream())
            with self._streams.stream(self._side_stream):
                rows.copy_(self._staging[: len(steps)], non_blocking=True)
                self._copied = self._streams.Event()
                self._copied.record()
            self._slab_steps += steps
        if not self.room or time.monotonic() - self._slab_opened > SLAB_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Ends the present shard. Waits for the writer if no slab is free, and raises its error."""
        if self._slab_steps:
            encoded = self._encoders.submit(
                self._encode, self._slab, self._slab_steps, self._copied
            )
            self.then(partial(self._write, self._slab, encoded, self._good_step))
            self._last_sent_step, self._slab_steps = self._slab_steps[-1], []
            self._collect(until=lambda: bool(self._free))
            self._slab = self._free.pop()

    def then(self, task: Callable[[], Tensor | None]) -> None:
        """Runs `task` on the writer's thread once all before it has succeeded."""
        self._collect(until=lambda: len(self._tasks) < MAX_TASKS)
        previous = self._tasks[-1] if self._tasks else None
        self._tasks.append(self._writer.submit(_after, previous, task))

    def confirm(self, good_step: int) -> None:
        """Says that the draws up to this step will never be discarded."""
        if self._last_sent_step > self._good_step:
            self.then(partial(self._quarantine.clear, good_step))
        self._good_step = good_step

    def discard_after(self, good_step: int) -> None:
        del self._slab_steps[bisect_right(self._slab_steps, good_step) :]
        self.then(partial(self._quarantine.discard_after, good_step))

    def close(self) -> None:
        """Returns once every draw that was released and not discarded is on disk and announced."""
        try:
            with self._encoders, self._writer:
                self.flush()
                self._collect(until=lambda: False)
        finally:
            self._quarantine.clear(math.inf)

    def _collect(self, until: Callable[[], bool]) -> None:
        while self._tasks and (self._tasks[0].done() or not until()):
            # A task that failed stays first in line, so that nothing after it is ever run.
            if (slab := self._tasks[0].result()) is not None:
                self._free.append(slab)
            self._tasks.popleft()

    def _encode(self, slab: Tensor, steps: list[int], copied: Any) -> Encoded:
        copied.synchronize()
        return encode_shard(self._manifest, steps, slab[: len(steps)].transpose(0, 1).numpy())

    def _write(self, slab: Tensor, encoded: Future[Encoded], good_step: int) -> Tensor:
        self._quarantine.admit_encoded(encoded.result())
        self._quarantine.clear(good_step)
        return slab


def _after(previous: Future[Any] | None, task: Callable[[], Tensor | None]) -> Tensor | None:
    if previous is not None:
        previous.result()  # After a failed write, a later shard would leave a gap in the draws.
    return task()
