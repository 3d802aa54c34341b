"""Carries draws from the device to shards on disk, in bounded memory.

A kept step's weights are copied aside on the device. Once its round is known to be applied they
cross, on a side stream, into one of a few pinned slabs. A thread writes each slab as a shard, and
one more announces those in order. When every slab is waiting for the disk, so does the chain.
"""

import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import LifoQueue
from typing import Any

import torch
from torch import Tensor

from bnode.posterior.storage.manifest import DrawLayout
from bnode.training.writing.pending import PendingShards
from bnode.training.writing.shard_buffer import ShardBuffer

# A shard's checksums and its sync take several times as long as a GPU needs to fill the next.
SLABS = 6
MAX_TASKS = 3 * SLABS
SLAB_BYTES = 16 << 20
# A round ends when so many slabs' worth is staged, and a GPU idles between rounds.
STAGED_SLABS = 2
# A slab is written before it is full once it is this old, so that a running job has draws to show.
SLAB_SECONDS = 2.0


class DrawWriter:
    def __init__(
        self, quarantine: PendingShards, manifest: DrawLayout, device: torch.device
    ) -> None:
        self._quarantine, self._manifest = quarantine, manifest
        self.stored_step = quarantine.announced[-1].steps[-1] if quarantine.announced else 0
        """The draws up to this step are there from an earlier attempt."""
        draw = manifest.chains, manifest.parameter_count
        draw_bytes = manifest.chains * manifest.draw_bytes
        self.room = max(1, STAGED_SLABS * SLAB_BYTES // draw_bytes)
        """The most draws that may be staged between one `release` and the next."""
        self._staging = torch.empty(self.room, *draw, device=device)
        self._staged_steps: list[int] = []
        slabful = self._staging[: max(1, SLAB_BYTES // draw_bytes)]
        self.buffer_bytes = (2 * SLABS + 1) * slabful.nbytes

        self._streams: Any = torch.get_device_module(device)  # On the CPU these do nothing.
        self._side_stream = self._streams.Stream()
        self._slab, self._free = ShardBuffer(slabful), LifoQueue[ShardBuffer]()
        for _ in range(SLABS - 1):
            self._free.put(ShardBuffer(slabful))
        # A new thread starts on GPU 0, and would open a context there to wait for an event.
        self._writers = ThreadPoolExecutor(SLABS, "writer", self._streams.set_device, (device,))
        self._in_order = ThreadPoolExecutor(1, "announcer")
        self._tasks: deque[Future[None]] = deque()
        self._written: Future[None] | None = None
        self._good_step = self._last_sent_step = 0
        self._spoilt_after = math.inf

    def stage(self, step: int, draws: Sequence[Tensor]) -> None:
        """Takes each chain's flat draw, less any buffers at its end that the manifest lacks."""
        if not self._staged_steps:
            self._streams.current_stream().wait_stream(self._side_stream)
        for row, draw in zip(self._staging[len(self._staged_steps)], draws, strict=True):
            row.copy_(draw[: len(row)])
        self._staged_steps.append(step)

    def release(self, last_applied_step: int) -> None:
        """Sends on the staged draws up to that step, and drops the others."""
        steps = [step for step in self._staged_steps if step <= last_applied_step]
        self._staged_steps, draws = [], self._staging
        while count := min(len(steps), self._slab.room):
            self._side_stream.wait_stream(self._streams.current_stream())
            with self._streams.stream(self._side_stream):
                self._slab.add(steps[:count], draws[:count])
            steps, draws = steps[count:], draws[count:]
            if not self._slab.room:
                self.flush()
        if time.monotonic() - self._slab.opened_at > SLAB_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Ends the present shard. Waits for a slab if none is free, and raises a writer's error."""
        if steps := self._slab.steps:
            self._collect(leave=MAX_TASKS - 1)
            first_draw, self._last_sent_step = self._quarantine.reserve(len(steps)), steps[-1]
            written = self._writers.submit(self._write, first_draw, self._slab, self._written)
            self._written, self._slab = written, self._free.get()
            self.then(partial(_after, written, partial(self._quarantine.clear, self._good_step)))

    def then(self, task: Callable[[], None]) -> None:
        """Runs `task` on another thread once all before it has succeeded, the writing included."""
        self._collect(leave=MAX_TASKS - 1)
        previous = self._tasks[-1] if self._tasks else None
        self._tasks.append(self._in_order.submit(_after, previous, task))

    def confirm(self, good_step: int) -> None:
        """Says that the draws up to this step will never be discarded."""
        if self._last_sent_step > self._good_step:
            self.then(partial(self._quarantine.clear, good_step))
        self._good_step = good_step

    def discard_after(self, good_step: int) -> None:
        del self._slab.steps[bisect_right(self._slab.steps, good_step) :]
        self._spoilt_after = good_step  # For `close`, if a writer's error is raised first.
        self._collect(leave=0)
        self._quarantine.discard_after(good_step)
        self._spoilt_after = math.inf

    def close(self) -> None:
        """Returns once every draw that was released and not discarded is on disk and announced."""
        try:
            with self._writers, self._in_order:
                self.flush()
                self._collect(leave=0)
        finally:
            self._quarantine.close(self._spoilt_after)

    def _collect(self, leave: int) -> None:
        while self._tasks and (self._tasks[0].done() or len(self._tasks) > leave):
            # A task that failed stays first in line, so that nothing after it is ever run.
            self._tasks[0].result()
            self._tasks.popleft()

    def _write(self, first_draw: int, slab: ShardBuffer, previous: Future[None] | None) -> None:
        try:
            shard = slab.take_shard(self._manifest)
            # On a disk that is filling, a later shard must not take the room of an earlier one.
            if previous and not self._quarantine.store.takes_at_once(self.buffer_bytes):
                previous.result()
            self._quarantine.write(first_draw, shard)
        finally:
            self._free.put(slab)


def _after(previous: Future[None] | None, task: Callable[[], None]) -> None:
    if previous is not None:
        previous.result()
    task()
