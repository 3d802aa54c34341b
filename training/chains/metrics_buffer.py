"""A round's metrics on the device, and the count of its steps that were applied."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bnode.solvers.runtime.cuda import device_unsupported_reason, load_kernels
from bnode.solvers.runtime.headers import WARP
from bnode.training.chains.step_check import ReviewProgram, Verdict
from bnode.training.observer import Columns


class MetricsBuffer:
    def __init__(self, names: Sequence[str], chains: int, rows: int, device: torch.device) -> None:
        self._names = names
        self._table = torch.zeros(rows, chains, len(names), device=device)
        self._latest = torch.zeros_like(self._table[0])
        self._sound = torch.ones(chains, dtype=torch.bool, device=device)
        self.verdicts = list(map(Verdict, self._latest, self._sound))
        """Where each chain leaves that of its latest proposal."""
        self.row = torch.zeros(1, dtype=torch.int64, device=device)
        """That of the step under way, and so the number that were applied."""
        self.healthy = torch.ones(1, dtype=torch.bool, device=device)
        """Whether every proposal of the round has been sound."""

    def begin_round(self) -> None:
        self.row.zero_()
        self.healthy.fill_(True)

    def enter_verdicts(self) -> None:
        if device_unsupported_reason(self.row.device):
            self.healthy &= self._sound.all()
            self._table.index_copy_(0, self.row, self._latest[None])
            self.row += self.healthy
            return
        given = self._latest, self._latest.numel(), self._sound, len(self._sound)
        kernels = load_kernels(ReviewProgram(), self.row.device)
        kernels.launch("enter_verdicts", (1, 1), WARP, *given, self._table, self.row, self.healthy)

    def read(self, rows: int) -> Columns:
        table: Tensor = self._table[:rows].cpu()
        return dict(zip(self._names, table.numpy().astype(np.float64).T, strict=True))
