"""What a solve returns."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Outcome(NamedTuple):
    """An engine's part of a `Solution`."""

    ys: Tensor
    nfe: Tensor
    accepted_steps: Tensor
    rejected_steps: Tensor


@dataclass(frozen=True)
class Solution:
    ys: Tensor
    """The state at each requested time, shaped [time, batch, ...]."""

    nfe: Tensor
    """Field calls that each sample needed, shaped [batch]."""

    accepted_steps: Tensor
    """Accepted steps of each sample, shaped [batch]."""

    rejected_steps: Tensor
    """Rejected steps of each sample, shaped [batch]."""

    engine: str
    """What ran the solve: `fused`, `torch` or `torchdiffeq`."""

    engine_reason: str
    """Why that engine was chosen."""
