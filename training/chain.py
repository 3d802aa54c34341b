"""One Markov chain, held on its device, and the step that advances it.

Steps run in rounds. The host uploads a round's batches and step sizes, launches its steps without
waiting, and reads their metrics back at the end. A step takes its inputs from, and leaves its
metrics in, the row of those tables that a counter on the device points at, so that every step is
the same sequence of kernels and can be replayed as a CUDA graph.
"""

import math

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network import Network
from bnode.samplers import FlatWeights
from bnode.spec.job import JobSpec
from bnode.training.augmentation import augment
from bnode.training.dynamics import build_dynamics
from bnode.training.feed import MAX_ROUND_STEPS, open_feed
from bnode.training.observer import Columns
from bnode.training.randomness import Stream, stream_seed

ROW = ("loss", "grad_norm", "nfe", "rejected_steps")


class Chain:
    def __init__(self, spec: JobSpec, network: Network, train: Examples) -> None:
        self._data, self._network = spec.data, network
        self.blocks = list(network.ode_blocks().values())
        self._weights = FlatWeights(network)
        self.device = device = self._weights.values.device
        self._dynamics = build_dynamics(spec, network, len(train.labels))
        self._state = self._dynamics.kernel.init(self._weights.values)
        self.generator = torch.Generator(device).manual_seed(
            stream_seed(spec.run.seed, Stream.NOISE)
        )
        self._feed = open_feed(spec, train, device)
        self.max_round_steps = self._feed.max_round_steps

        self._planned_sizes = np.empty(0)
        self._step_sizes = torch.zeros(MAX_ROUND_STEPS, device=device)
        self._metrics = torch.zeros(MAX_ROUND_STEPS, len(ROW), device=device)
        self._row = torch.zeros(1, dtype=torch.int64, device=device)
        self._healthy = torch.ones(1, dtype=torch.bool, device=device)

    @property
    def position(self) -> Tensor:
        return self._weights.values

    def begin_round(self, steps: range) -> None:
        self._feed.begin_round(steps)
        self._planned_sizes = np.array([self._dynamics.step_size(step) for step in steps])
        self._step_sizes[: len(steps)].copy_(torch.from_numpy(self._planned_sizes))
        self._row.zero_()
        self._healthy.fill_(True)

    def step(self) -> None:
        """A step that is not finite changes nothing, and nor does any after it in the round."""
        inputs, labels = self._feed.batch(self._row)
        if self._data.augment.enabled:
            inputs = augment(inputs, self._data.augment, self.generator)
        loss = self._network.likelihood.mean_loss(self._network(inputs, self.generator), labels)
        gradient = self._dynamics.gradient(self._weights.gradient(loss), self.position)
        step_size = self._step_sizes.index_select(0, self._row)
        proposal = self._dynamics.kernel.step(self._state, gradient, step_size, self.generator)

        loss, gradient_norm = loss.detach(), gradient.norm()
        self._healthy &= loss.abs() + gradient_norm + proposal.position.norm() < math.inf
        for current, proposed in zip(self._state, proposal, strict=True):
            torch.where(self._healthy, proposed, current, out=current)
        row = torch.cat([loss[None], gradient_norm[None], self._solver_counts()])
        self._metrics.index_copy_(0, self._row, row[None])
        self._row += self._healthy

    def end_round(self) -> Columns:
        """Waits for the device. Gives the metrics of the steps that were applied."""
        applied = int(self._row)
        rows = self._metrics[:applied].cpu().numpy().astype(np.float64)
        columns = dict(zip(ROW, rows.T, strict=True))
        columns["nfe"] /= self._data.batch_size
        return columns | {"step_size": self._planned_sizes[:applied]}

    def _solver_counts(self) -> Tensor:
        """Field calls and rejected steps, summed over the batch and the ODE blocks."""
        if not self.blocks:
            return self.position.new_zeros(2)
        counts = torch.stack([count for block in self.blocks for count in block.last_counts])
        return counts.view(len(self.blocks), 2, -1).sum(dim=(0, 2), dtype=torch.float32)
