"""Carries draws from the device to shards on disk, in bounded memory.

A kept step's weights are copied aside on the device. Once its round is known to be good they
cross, on a side stream, into one of a few pinned slabs, and a background thread writes each slab
as a shard. When every slab is waiting for the disk, so does the chain.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bnode.posterior.header import VALUE_BYTES
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Shard, write_shard
from bnode.training.failures import explain_failed_write

SLABS = 4
SLAB_BYTES = 16 << 20
# A slab is written before it is full once it is this old, so that a running job has draws to show.
SLAB_SECONDS = 2.0


class Outbox:
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        device: torch.device,
        written: Callable[[Shard], None],
    ) -> None:
        self._folder, self._manifest, self._written = folder, manifest, written
        folder.mkdir(parents=True, exist_ok=True)
        size = manifest.parameter_count
        shape = max(1, SLAB_BYTES // (VALUE_BYTES * size)), size
        self._staging = torch.empty(shape, device=device)
        self._staged_steps: list[int] = []

        self._streams: Any = torch.get_device_module(device)  # On the CPU these do nothing.
        self._side_stream, self._copied = self._streams.Stream(), self._streams.Event()

        pinned = device.type == "cuda"
        self._free = [torch.empty(shape, pin_memory=pinned) for _ in range(SLABS)]
        self._slab, self._slab_steps, self._slab_opened = self._free.pop(), list[int](), 0.0
        # A new thread starts on GPU 0, and would open a context there to wait for an event.
        self._writer = ThreadPoolExecutor(1, "shard-writer", self._streams.set_device, (device,))
        self._writes: deque[Future[Tensor]] = deque()
        self._draws_sent = 0
        self.shards: list[Shard] = []

    @property
    def room(self) -> int:
        """The most draws that may be staged before the next `release`."""
        return len(self._slab) - len(self._slab_steps)

    def stage(self, step: int, position: Tensor) -> None:
        if not self._staged_steps:
            self._copied.wait()
        self._staging[len(self._staged_steps)].copy_(position)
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
        if self._slab_steps and (
            not self.room or time.monotonic() - self._slab_opened > SLAB_SECONDS
        ):
            self._send_slab()
            self._reclaim_slabs()
            self._slab = self._free.pop()

    def close(self) -> None:
        """Returns once every released draw is on disk."""
        with self._writer:
            if self._slab_steps:
                self._send_slab()
            while self._writes:
                self._writes.popleft().result()

    def _send_slab(self) -> None:
        previous = self._writes[-1] if self._writes else None
        work = self._slab, self._slab_steps, self._draws_sent, self._copied, previous
        self._writes.append(self._writer.submit(self._write, *work))
        self._draws_sent += len(self._slab_steps)
        self._slab_steps = []

    def _reclaim_slabs(self) -> None:
        """Waits for the writer if no slab is free, and raises what it raised."""
        while self._writes and (self._writes[0].done() or not self._free):
            self._free.append(self._writes.popleft().result())

    def _write(
        self,
        slab: Tensor,
        steps: list[int],
        first: int,
        copied: Any,
        previous: Future[Tensor] | None,
    ) -> Tensor:
        if previous is not None:
            previous.result()  # After a failed write, a later shard would leave a gap in the draws.
        copied.synchronize()
        draws = slab[None, : len(steps)].numpy()
        try:
            shard = write_shard(self._folder, self._manifest, first, steps, draws)
        except OSError as error:
            raise explain_failed_write(steps[0], error) from error
        self._written(shard)
        self.shards.append(shard)
        return slab
