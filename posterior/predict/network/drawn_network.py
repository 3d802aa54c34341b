"""A job's network in eval mode, taking the weights and buffers of one draw after another."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Inputs
from bnode.models.network.buffers import Buffers
from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.network import Network
from bnode.posterior.report.network.forecasts import forecast
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Draw
from bnode.samplers import FlatWeights
from bnode.solvers import SolverError
from bnode.spec.network.estimate import prediction_bytes
from bnode.spec.network.job import JobSpec

# With no activations kept for backward, a few training batches fit where one did.
BATCHES_AT_ONCE = 4
# A GPU needs far more to be kept busy. It gets as many as fit in this, and in a share of its room.
GPU_BATCH_BYTES = 2 << 30
GPU_ROOM_SHARE = 0.25


class DrawnNetwork:
    """One draw and one batch are on the device at a time, however many there are of either."""

    def __init__(self, spec: JobSpec, manifest: Manifest, device: torch.device) -> None:
        described = manifest.input_shape, manifest.scaling, manifest.target_scaling
        self.network = Network.of_job(spec, *described).to(device).eval()
        self._buffers = Buffers(self.network)
        self._names = [name for name, _ in self.network.named_parameters()]
        self._weights = FlatWeights(self.network).values
        self._statuses: list[Tensor] = []
        self._fused = FusedNetwork(self.network)
        self._unwaiting = FusedNetwork(self.network, self._statuses)
        self._batch_size = BATCHES_AT_ONCE * spec.data.batch_size
        if device.type == "cuda":
            budget = min(GPU_BATCH_BYTES, int(GPU_ROOM_SHARE * _room_bytes(self._fused.device)))
            fitting = budget // prediction_bytes(spec, manifest.input_shape)
            self._batch_size = max(self._batch_size, fitting)

    def take(self, draw: Draw) -> None:
        self._weights.copy_(self._flat(draw))
        self._buffers.load(draw)

    def outputs(self, inputs: Inputs | Tensor) -> Tensor:
        return self._through(self._fused, inputs)

    def forecast(self, draw: Draw, inputs: Inputs) -> Any:
        self.take(draw)
        return forecast(self.network.likelihood, self.outputs(inputs))

    def forecasts(self, draws: Iterable[Draw], inputs: Inputs | Tensor) -> Iterator[Any]:
        """A GPU works on each draw while the caller has the last. So take no other meanwhile."""
        outputs: Tensor | None = None
        for draw in draws:
            weights = self._flat(draw)
            ready = [] if outputs is None else [self._collect(outputs, inputs)]
            self._weights.copy_(weights)
            self._buffers.load(draw)
            self._statuses.clear()
            try:
                outputs = self._through(self._unwaiting, inputs)
            except SolverError:  # Perhaps only over the NaN of an earlier block, which this names.
                outputs = self.outputs(inputs)
            yield from ready
        if outputs is not None:
            yield self._collect(outputs, inputs)

    def _collect(self, outputs: Tensor, inputs: Inputs | Tensor) -> Any:
        if self._statuses and torch.cat(self._statuses).any():
            outputs = self.outputs(inputs)  # Which raises the solve's own error.
        return forecast(self.network.likelihood, outputs)

    def _flat(self, draw: Draw) -> Tensor:
        return torch.from_numpy(np.concatenate([draw[name] for name in self._names], axis=None))

    @torch.no_grad()
    def _through(self, network: FusedNetwork, inputs: Inputs | Tensor) -> Tensor:
        # Without TF32 a GPU predicts what a CPU does, to rounding.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            return outputs_in_batches(network, inputs, self._batch_size)


def outputs_in_batches(network: FusedNetwork, inputs: Inputs | Tensor, size: int) -> Tensor:
    def on_device(start: int) -> Tensor:
        batch = inputs[start : start + size]
        return batch if isinstance(batch, Tensor) else torch.tensor(batch, device=network.device)

    return torch.cat([network.outputs(on_device(start)) for start in range(0, len(inputs), size)])


def _room_bytes(device: torch.device) -> float:
    """What is free on the GPU, and within this process's limit."""
    free, total = torch.cuda.mem_get_info(device)
    limit = torch.cuda.get_per_process_memory_fraction(device) * total
    return min(free, limit - torch.cuda.memory_allocated(device))
