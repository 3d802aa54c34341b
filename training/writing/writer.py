"""Carries draws from the device to shards on disk, in bounded memory.

A kept step's weights are copied aside on the device. Once its round is known to be applied they
cross, on a side stream, into one of a few pinned buffers. A thread writes each buffer as a shard,
and one more announces those in order. When every buffer is waiting for the disk, so does the chain.
"""

import math
import mmap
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
from bnode.posterior.storage.shards import Encoded, encode_shard
from bnode.training.writing.pending import PendingShards

# A shard's checksums and its sync take several times as long as a GPU needs to fill the next.
BUFFERS = 6
MAX_TASKS = 3 * BUFFERS
SHARD_BYTES = 16 << 20
# A round ends when so many shards' worth is staged, and a GPU idles between rounds.
STAGED_SHARDS = 2
# A buffer this old is written before it is full, so that a running job has draws to show.
SHARD_SECONDS = 2.0
# A shard's header lists its steps, and so grows with their digits.
SLACK_BYTES = 64 << 10


class ShardBuffer:
    """A run of draws on the host, on its way from the device into a shard."""

    def __init__(self, like: Tensor) -> None:
        self._draws = torch.empty(like.shape, dtype=like.dtype, pin_memory=like.is_cuda)
        self._streams: Any = torch.get_device_module(like.device)  # On the CPU these do nothing.
        self._content = memoryview(b"")
        self.steps: list[int] = []
        self.opened_at = 0.0
        self.copied = self._streams.Event()

    @property
    def room(self) -> int:
        return len(self._draws) - len(self.steps)

    def add(self, steps: list[int], draws: Tensor) -> None:
        """Starts the copy on the current stream."""
        if not self.steps:
            self.opened_at = time.monotonic()
        self._draws[len(self.steps) :][: len(steps)].copy_(draws, non_blocking=True)
        self.copied.record()
        self.steps += steps

    def take_shard(self, layout: DrawLayout) -> Encoded:
        """Leaves the buffer empty. The content is good until the next call."""
        steps, self.steps = self.steps, []
        self.copied.synchronize()
        draws = self._draws[: len(steps)].transpose(0, 1).numpy()
        return encode_shard(layout, steps, draws, self._memory)

    def _memory(self, size: int) -> memoryview:
        # Kept, as fresh pages cost more than the copy. Mapped, as malloc would keep the outgrown.
        if size > len(self._content):
            self._content = memoryview(mmap.mmap(-1, size + SLACK_BYTES))
        return self._content[:size]


class DrawWriter:
    def __init__(
        self, pending: PendingShards, manifest: DrawLayout, device: torch.device, draws: int
    ) -> None:
        """`draws` is how many each chain is to keep, as a short job needs no large buffers."""
        self._pending, self._manifest = pending, manifest
        self.stored_step = pending.announced[-1].steps[-1] if pending.announced else 0
        """The draws up to this step are there from an earlier attempt."""
        draw, dtype = (
            (manifest.chains, manifest.parameter_count),
            getattr(torch, manifest.dtype.name),
        )
        draw_bytes = manifest.chains * manifest.draw_bytes
        self.room = max(1, min(draws, STAGED_SHARDS * SHARD_BYTES // draw_bytes))
        """The most draws that may be staged between one `release` and the next."""
        self._staging = torch.empty(self.room, *draw, dtype=dtype, device=device)
        self._staged_steps: list[int] = []
        one_shard = self._staging[: max(1, SHARD_BYTES // draw_bytes)]
        self.buffer_bytes = (2 * BUFFERS + 1) * one_shard.nbytes

        self._streams: Any = torch.get_device_module(device)  # On the CPU these do nothing.
        self._side_stream = self._streams.Stream()
        self._buffer, self._free = ShardBuffer(one_shard), LifoQueue[ShardBuffer]()
        for _ in range(BUFFERS - 1):
            self._free.put(ShardBuffer(one_shard))
        # A new thread starts on GPU 0, and would open a context there to wait for an event.
        self._writers = ThreadPoolExecutor(BUFFERS, "writer", self._streams.set_device, (device,))
        self._in_order = ThreadPoolExecutor(1, "announcer")
        self._tasks: deque[Future[None]] = deque()
        self._written: Future[None] | None = None
        self._good_step = self._last_sent_step = 0
        self._spoilt_after = math.inf

    def stage(self, step: int, draws: Sequence[Tensor] | Tensor) -> None:
        """Takes each chain's flat draw, less any buffers at its end that the manifest lacks."""
        if not self._staged_steps:
            self._streams.current_stream().wait_stream(self._side_stream)
        rows = self._staging[len(self._staged_steps)]
        pairs = [(rows, draws)] if isinstance(draws, Tensor) else zip(rows, draws, strict=True)
        for row, draw in pairs:
            row.copy_(draw[..., : row.shape[-1]])
        self._staged_steps.append(step)

    def release(self, last_applied_step: int) -> None:
        """Sends on the staged draws up to that step, and drops the others."""
        steps = [step for step in self._staged_steps if step <= last_applied_step]
        self._staged_steps, draws = [], self._staging
        while count := min(len(steps), self._buffer.room):
            self._side_stream.wait_stream(self._streams.current_stream())
            with self._streams.stream(self._side_stream):
                self._buffer.add(steps[:count], draws[:count])
            steps, draws = steps[count:], draws[count:]
            if not self._buffer.room:
                self.flush()
        if time.monotonic() - self._buffer.opened_at > SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Ends the present shard. Waits for a free buffer, and raises a writer's error."""
        if steps := self._buffer.steps:
            self._collect(leave=MAX_TASKS - 1)
            first_draw, self._last_sent_step = self._pending.reserve(len(steps)), steps[-1]
            written = self._writers.submit(self._write, first_draw, self._buffer, self._written)
            self._written, self._buffer = written, self._free.get()
            self.then(
                partial(_after, written, partial(self._pending.announce_up_to, self._good_step))
            )

    def then(self, task: Callable[[], None]) -> None:
        """Runs `task` on another thread once all before it has succeeded, the writing included."""
        self._collect(leave=MAX_TASKS - 1)
        previous = self._tasks[-1] if self._tasks else None
        self._tasks.append(self._in_order.submit(_after, previous, task))

    def confirm(self, good_step: int) -> None:
        """Says that the draws up to this step will never be discarded."""
        if self._last_sent_step > self._good_step:
            self.then(partial(self._pending.announce_up_to, good_step))
        self._good_step = good_step

    def discard_after(self, good_step: int) -> None:
        del self._buffer.steps[bisect_right(self._buffer.steps, good_step) :]
        self._spoilt_after = good_step  # For `close`, if a writer's error is raised first.
        self._collect(leave=0)
        self._pending.discard_after(good_step)
        self._spoilt_after = math.inf

    def close(self) -> None:
        """Returns once every draw that was released and not discarded is on disk and announced."""
        try:
            with self._writers, self._in_order:
                self.flush()
                self._collect(leave=0)
        finally:
            self._pending.close(self._spoilt_after)

    def _collect(self, leave: int) -> None:
        while self._tasks and (self._tasks[0].done() or len(self._tasks) > leave):
            # A task that failed stays first in line, so that nothing after it is ever run.
            self._tasks[0].result()
            self._tasks.popleft()

    def _write(self, first_draw: int, buffer: ShardBuffer, previous: Future[None] | None) -> None:
        try:
            shard = buffer.take_shard(self._manifest)
            # On a disk that is filling, a later shard must not take the room of an earlier one.
            if previous and not self._pending.store.takes_at_once(self.buffer_bytes):
                previous.result()
            self._pending.write(first_draw, shard)
        finally:
            self._free.put(buffer)


def _after(previous: Future[None] | None, task: Callable[[], None]) -> None:
    if previous is not None:
        previous.result()
    task()
