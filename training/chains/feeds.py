"""Brings a step its batch, from a copy of the data on the device or from the disk.

A round's batches are made ready before it is launched. A step finds its own by a row number that
is on the device, so that it waits for nothing and can be replayed as a CUDA graph.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Examples, Indices, Inputs, chunks
from bnode.spec.network.estimate import is_streamed
from bnode.spec.network.tuning import Gradient
from bnode.training.chains.batches import gather
from bnode.training.randomness import BatchOrder
from bnode.training.tuning.plan import SamplingPlan

MAX_ROUND_STEPS = 256
STREAMED_ROUND_BYTES = 16 << 20
# The CPU's memory is shared with the server, so jobs on it act as if it had only this much.
CPU_BYTES = 1 << 30


class Feed(Protocol):
    max_round_steps: int

    def begin_round(self, steps: range) -> None: ...

    def look_ahead(self, steps: range) -> None:
        """The next round is likely to be these steps, or the first of them."""
        ...

    def batch(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and labels of the round's step number `row`, a tensor of one index."""
        ...

    def examples(self, row: Tensor) -> Tensor:
        """The place in the training split of each example of that batch."""
        ...

    def repeat(self, repeats: Sequence[Indices | None]) -> None:
        """Says, for each chain, how often its epochs list each example. None lists each once."""
        ...


class WholeFeed:
    """Gives every chain the whole training split at every step."""

    max_round_steps = MAX_ROUND_STEPS

    def __init__(self, train: Examples, chains: int, device: torch.device) -> None:
        inputs, labels = (torch.as_tensor(np.array(part[:]), device=device) for part in train)
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        self._batch = torch.cat([inputs] * chains), torch.cat([labels] * chains)

    def begin_round(self, steps: range) -> None:
        pass

    def look_ahead(self, steps: range) -> None:
        pass

    def batch(self, row: Tensor) -> tuple[Tensor, Tensor]:
        return self._batch

    def examples(self, row: Tensor) -> Tensor:
        raise NotImplementedError("Every example is in every step.")

    def repeat(self, repeats: Sequence[Indices | None]) -> None:
        pass


class _ShuffledFeed:
    """Gives each chain a batch of its own, and lays those end to end."""

    def __init__(self, orders: Sequence[BatchOrder]) -> None:
        self._orders = orders
        self._ahead: dict[int, Any] = {}

    def repeat(self, repeats: Sequence[Indices | None]) -> None:
        for order, own in zip(self._orders, repeats, strict=True):
            if own is not order.repeats:
                order.repeat(own)
                self._ahead.clear()

    def _chosen(self, step: int) -> Indices:
        return np.concatenate([order.batch(step) for order in self._orders])


class ResidentFeed(_ShuffledFeed):
    max_round_steps = MAX_ROUND_STEPS

    def __init__(self, train: Examples, orders: Sequence[BatchOrder], device: torch.device) -> None:
        super().__init__(orders)
        self._inputs = _upload(train.inputs, device).contiguous()
        self._labels = torch.as_tensor(train.labels, device=device).contiguous()
        shape = MAX_ROUND_STEPS, len(self._chosen(1))
        self._indices = torch.zeros(shape, dtype=torch.int64, device=device)

    def begin_round(self, steps: range) -> None:
        indices = np.array([self._batch_of(step) for step in steps])
        self._indices[: len(steps)].copy_(torch.from_numpy(indices))

    def look_ahead(self, steps: range) -> None:
        self._ahead = {step: self._batch_of(step) for step in steps}

    def batch(self, row: Tensor) -> tuple[Tensor, Tensor]:
        return gather(self._inputs, self._labels, self._indices, row)

    def examples(self, row: Tensor) -> Tensor:
        return self._indices.index_select(0, row)[0]

    def _batch_of(self, step: int) -> Indices:
        return self._ahead[step] if step in self._ahead else self._chosen(step)


class StreamedFeed(_ShuffledFeed):
    """A thread reads the next round's batches while the device works on this one's."""

    def __init__(self, train: Examples, orders: Sequence[BatchOrder], device: torch.device) -> None:
        super().__init__(orders)
        self._train = train
        first = self._read(self._chosen(1))
        self.max_round_steps = min(MAX_ROUND_STEPS, 1 + STREAMED_ROUND_BYTES // first[0].nbytes)
        self._tables = [
            torch.empty(self.max_round_steps, *part.shape, dtype=part.dtype, device=device)
            for part in first
        ]
        self._reader = ThreadPoolExecutor(max_workers=1, thread_name_prefix="batch-reader")

    def begin_round(self, steps: range) -> None:
        self._ahead = {
            step: self._ahead.get(step) or self._reader.submit(self._read, self._chosen(step))
            for step in range(steps.start, steps.stop + self.max_round_steps)
        }
        for row, step in enumerate(steps):
            for table, part in zip(self._tables, self._ahead[step].result(), strict=True):
                table[row].copy_(part)

    def look_ahead(self, steps: range) -> None:
        """The reader is at those already."""

    def batch(self, row: Tensor) -> tuple[Tensor, Tensor]:
        inputs, labels = (table.index_select(0, row)[0] for table in self._tables[:2])
        return inputs, labels

    def examples(self, row: Tensor) -> Tensor:
        return self._tables[2].index_select(0, row)[0]

    def _read(self, indices: Indices) -> list[Tensor]:
        return [*(torch.from_numpy(part[indices]) for part in self._train), torch.tensor(indices)]


def open_feed(plan: SamplingPlan, train: Examples, device: torch.device) -> Feed:
    if plan.gradients.kind is Gradient.WHOLE:
        return WholeFeed(train, plan.sampler.chains, device)
    given = len(train.labels), plan.data.batch_size, plan.run.seed
    orders = [BatchOrder(*given, chain) for chain in range(plan.sampler.chains)]
    device_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else CPU_BYTES
    device_bytes = min(device_bytes, plan.run.memory_limit_bytes or device_bytes)
    streamed = is_streamed(plan.data, train.inputs.nbytes, device_bytes)
    return (StreamedFeed if streamed else ResidentFeed)(train, orders, device)


def _upload(inputs: Inputs, device: torch.device) -> Tensor:
    """A piece at a time, so that the host never holds a copy of a mapped file."""
    if isinstance(inputs, np.ndarray):
        return torch.as_tensor(inputs, device=device)
    whole = torch.empty(inputs.shape, dtype=torch.from_numpy(inputs[:1]).dtype, device=device)
    start = 0
    for chunk in chunks(inputs):
        whole[start : start + len(chunk)] = torch.from_numpy(chunk)
        start += len(chunk)
    return whole
