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
from bnode.models.densities import categorical_loss
from bnode.models.network import Network
from bnode.samplers import FlatWeights
from bnode.spec.job import JobSpec
from bnode.training.dynamics import build_dynamics
from bnode.training.observer import Columns
from bnode.training.randomness import BatchOrder, Stream, torch_generator

MAX_ROUND_STEPS = 128
ROW = ("loss", "grad_norm", "nfe", "rejected_steps")


class Chain:
    def __init__(self, spec: JobSpec, network: Network, train: Examples) -> None:
        examples, batch_size = len(train.labels), spec.data.batch_size
        self._network, self._blocks = network, list(network.ode_blocks().values())
        self._weights = FlatWeights(network)
        self.device = device = self._weights.values.device
        self._dynamics = build_dynamics(spec, examples)
        self._state = self._dynamics.kernel.init(self._weights.values)
        self.generator = torch_generator(spec.run.seed, Stream.NOISE, device)
        self._order = BatchOrder(examples, batch_size, spec.run.seed)
        self._inputs, self._labels = (torch.as_tensor(part, device=device) for part in train)

        self._planned_sizes = np.empty(0)
        self._batches = torch.zeros(MAX_ROUND_STEPS, batch_size, dtype=torch.int64, device=device)
        self._step_sizes = torch.zeros(MAX_ROUND_STEPS, device=device)
        self._metrics = torch.zeros(MAX_ROUND_STEPS, len(ROW), device=device)
        self._row = torch.zeros(1, dtype=torch.int64, device=device)
        self._healthy = torch.ones(1, dtype=torch.bool, device=device)

    @property
    def position(self) -> Tensor:
        return self._weights.values

    def begin_round(self, steps: range) -> None:
        batches = np.stack([self._order.batch(step) for step in steps])
        self._planned_sizes = np.array([self._dynamics.step_size(step) for step in steps])
        self._batches[: len(steps)].copy_(torch.from_numpy(batches))
        self._step_sizes[: len(steps)].copy_(torch.from_numpy(self._planned_sizes))
        self._row.zero_()
        self._healthy.fill_(True)

    def step(self) -> None:
        """A step that is not finite changes nothing, and nor does any after it in the round."""
        batch = self._batches.index_select(0, self._row)[0]
        logits = self._network(self._inputs.index_select(0, batch))
        loss = categorical_loss(logits, self._labels.index_select(0, batch))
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
        columns["nfe"] /= self._batches.shape[1]
        return columns | {"step_size": self._planned_sizes[:applied]}

    def _solver_counts(self) -> Tensor:
        """Field calls and rejected steps, summed over the batch and the ODE blocks."""
        if not self._blocks:
            return self.position.new_zeros(2)
        counts = torch.stack([count for block in self._blocks for count in block.last_counts])
        return counts.view(len(self._blocks), 2, -1).sum(dim=(0, 2), dtype=torch.float32)
