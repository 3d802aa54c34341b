"""A step's metrics, and whether it is fit to be applied.

In PyTorch this takes a dozen launches, and a sixth of a small model's step on a GPU. There the
kernels of step_check.cu run instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bnode.solvers.runtime import headers
from bnode.solvers.runtime.cuda import device_unsupported_reason, load_kernels
from bnode.training.observer import Columns

METRICS = ("loss", "grad_norm", "nfe", "rejected_steps")
SOURCE = Path(__file__).parent / "kernels" / "step_check.cu"
BLOCKS, THREADS = 32, 1024


@dataclass(frozen=True)
class StepCheckProgram:
    def sources(self) -> dict[str, str]:
        return headers.sources_around(
            SOURCE, headers.declare({"BLOCKS": BLOCKS, "THREADS": THREADS}, {})
        )


class StepStatus(NamedTuple):
    """What `check_step` found of one chain's proposal. Both tensors are on the device."""

    metrics: Tensor
    """`METRICS`, and then any that the sampler adds."""
    sound: Tensor
    """Whether all is finite and the loss is under its limit."""


def check_step(
    loss: Tensor,
    gradient: Tensor,
    position: Tensor,
    counts: Tensor,
    limit: Tensor,
    into: StepStatus,
) -> None:
    """`counts` are each example's field calls and rejected steps, shaped [solve, 2, example]."""
    if device_unsupported_reason(loss.device) or position.dtype != torch.float32:
        gradient_norm = gradient.norm()
        finite = loss.abs() + gradient_norm + position.norm() < math.inf
        torch.logical_and(finite, loss < limit, out=into.sound)
        totals = counts.sum(dim=(0, 2), dtype=torch.float32)
        into.metrics[: len(METRICS)] = torch.cat([loss[None], gradient_norm[None], totals])
        return

    kernels = load_kernels(StepCheckProgram(), loss.device)
    parts = loss.new_empty(BLOCKS, len(METRICS))
    given = gradient, position, len(position), counts.int(), len(counts), counts.shape[2]
    kernels.launch("sum_parts", (BLOCKS, 1), THREADS, *given, parts)
    kernels.launch("finish_check", (1, 1), BLOCKS, parts, loss, limit, *into)


class MetricsBuffer:
    """A round's metrics on the device, and the count of its steps that were applied."""

    def __init__(self, names: Sequence[str], chains: int, rows: int, device: torch.device) -> None:
        self._names = names
        self._table = torch.zeros(rows, chains, len(names), device=device)
        self._latest = torch.zeros_like(self._table[0])
        self._sound = torch.ones(chains, dtype=torch.bool, device=device)
        self.statuses = list(map(StepStatus, self._latest, self._sound))
        """Where each chain leaves the status of its latest proposal."""
        self.row = torch.zeros(1, dtype=torch.int64, device=device)
        """The table's row for the step under way, which is also the number of steps applied."""
        self.healthy = torch.ones(1, dtype=torch.bool, device=device)
        """Whether every proposal of the round has been sound."""

    def begin_round(self) -> None:
        self.row.zero_()
        self.healthy.fill_(True)

    def record_step(self) -> None:
        """Copies the statuses into the table, and moves to the next row if all are sound."""
        if device_unsupported_reason(self.row.device):
            self.healthy &= self._sound.all()
            self._table.index_copy_(0, self.row, self._latest[None])
            self.row += self.healthy
            return
        given = self._latest, self._latest.numel(), self._sound, len(self._sound)
        kernels = load_kernels(StepCheckProgram(), self.row.device)
        kernels.launch(
            "record_step", (1, 1), headers.WARP, *given, self._table, self.row, self.healthy
        )

    def read(self, rows: int) -> Columns:
        """The first rows of each metric, shaped [chain, step]."""
        table: Tensor = self._table[:rows].cpu()
        return dict(zip(self._names, table.numpy().astype(np.float64).T, strict=True))
