"""A step's metrics, and whether it is fit to be applied.

In PyTorch this takes a dozen launches, and a sixth of a small model's step on a GPU. There the
kernels of review.cu run instead.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.solvers.runtime import headers
from bnode.solvers.runtime.cuda import device_unsupported_reason, load_kernels

METRICS = ("loss", "grad_norm", "nfe", "rejected_steps")
SOURCE = Path(__file__).parent / "kernels" / "review.cu"
BLOCKS, THREADS = 32, 1024


@dataclass(frozen=True)
class ReviewProgram:
    def sources(self) -> dict[str, str]:
        return headers.sources_around(
            SOURCE, headers.declare({"BLOCKS": BLOCKS, "THREADS": THREADS}, {})
        )


class Verdict(NamedTuple):
    """On the device."""

    metrics: Tensor
    """`METRICS`, and then any that the sampler adds."""
    sound: Tensor
    """Whether all is finite and the loss is under its limit."""


def review(
    loss: Tensor, gradient: Tensor, position: Tensor, counts: Tensor, limit: Tensor, into: Verdict
) -> None:
    """`counts` are each example's field calls and rejected steps, shaped [solve, 2, example]."""
    if device_unsupported_reason(loss.device):
        gradient_norm = gradient.norm()
        finite = loss.abs() + gradient_norm + position.norm() < math.inf
        torch.logical_and(finite, loss < limit, out=into.sound)
        totals = counts.sum(dim=(0, 2), dtype=torch.float32)
        into.metrics[: len(METRICS)] = torch.cat([loss[None], gradient_norm[None], totals])
        return

    kernels = load_kernels(ReviewProgram(), loss.device)
    parts = loss.new_empty(BLOCKS, len(METRICS))
    given = gradient, position, len(position), counts.int(), len(counts), counts.shape[2]
    kernels.launch("review_parts", (BLOCKS, 1), THREADS, *given, parts)
    kernels.launch("review_verdict", (1, 1), BLOCKS, parts, loss, limit, *into)
