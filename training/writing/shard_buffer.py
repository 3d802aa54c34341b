"""A run of draws on the host, on its way from the device into a shard."""

import mmap
import time
from typing import Any

import torch
from torch import Tensor

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import Encoded, encode_shard

# A shard's header lists its steps, and so grows with their digits.
SLACK_BYTES = 64 << 10


class ShardBuffer:
    def __init__(self, like: Tensor) -> None:
        self._draws = torch.empty(like.shape, pin_memory=like.is_cuda)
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
        """Leaves the slab empty. The content is good until the next call."""
        steps, self.steps = self.steps, []
        self.copied.synchronize()
        draws = self._draws[: len(steps)].transpose(0, 1).numpy()
        return encode_shard(layout, steps, draws, self._memory)

    def _memory(self, size: int) -> memoryview:
        # Kept, as fresh pages cost more than the copy. Mapped, as malloc would keep the outgrown.
        if size > len(self._content):
            self._content = memoryview(mmap.mmap(-1, size + SLACK_BYTES))
        return self._content[:size]
