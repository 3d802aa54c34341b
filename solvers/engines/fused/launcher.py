"""What the launches of every family of kernels have in common."""

import ctypes
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.solvers.options import Options
from bnode.solvers.runtime.cuda import Kernels, SideStream
from bnode.solvers.span import Span, equal_steps


class Record(NamedTuple):
    """What a forward kernel leaves behind, beside the solution."""

    counts: Tensor
    """[4, batch]: field calls, accepted steps, rejected steps, status."""
    reached: Tensor
    """[batch]: the elapsed time at which each sample stopped."""
    mesh: Tensor
    """[batch, tape_steps + 1]: the elapsed time at the ends of the accepted steps."""
    kept: tuple[Tensor, ...]
    """The tape, the packed weights, and whatever else the family's adjoint reads."""


class Request(ctypes.Structure):
    """Mirrors the struct in control.cuh."""

    _fields_ = (
        *((name, ctypes.c_float) for name in ("start", "end", "length", "direction")),
        *((name, ctypes.c_float) for name in ("rtol", "atol", "fixed_size")),
        ("max_steps", ctypes.c_int),
    )


@dataclass(frozen=True)
class Launcher(ABC):
    """Launches the kernels of one solve. All tensors are contiguous, and on one GPU."""

    span: Span
    options: Options
    tape_steps: int
    """Accepted steps that the tape holds for each sample; 0 where no gradient is wanted."""
    side_stream: SideStream | None
    """The stream on which the parameters' gradients may be computed."""

    @abstractmethod
    def forward(self, y0: Tensor, *parameters: Tensor) -> tuple[Tensor, Record]:
        """The states at the times after the first, and what `backward` needs."""

    @abstractmethod
    def backward(self, record: Record, grad_ys: Tensor) -> tuple[Tensor, ...]:
        """The gradients of the initial state and of each parameter."""

    @property
    def _tape_rows(self) -> int:
        return 1 + self.options.tableau.calls_per_step * self.tape_steps if self.tape_steps else 0

    def _request(self) -> Request:
        span, options = self.span, self.options
        size = span.length / equal_steps(span.length, options.step_size) if options.step_size else 0
        times = span.start, span.end, span.length, span.direction
        return Request(*times, options.rtol, options.atol, size, options.max_steps)

    def _empty_record(self, y0: Tensor, *kept: Tensor) -> Record:
        counts, reached = y0.new_empty(4, len(y0), dtype=torch.int32), y0.new_empty(len(y0))
        return Record(counts, reached, y0.new_empty(len(y0), self.tape_steps + 1), kept)


@cache
def solver_blocks(kernels: Kernels, threads: int, shared_bytes: int) -> int:
    """The most blocks that are worth launching. Each takes one sample after another."""
    return kernels.resident_blocks("solve_forward", threads, shared_bytes)
