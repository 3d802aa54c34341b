"""Lays tensors out as the compiled kernels read them, and calls those on torch's threads."""

import threading
from collections.abc import Callable

import numba
import torch
from torch import Tensor
from torch.nn import functional

from bnode.solvers.engines.cpu.lanes import LANES

# Numba keeps a count for each calling thread, and is slow to set it.
_told_numba = threading.local()


def whole_lanes(width: int) -> int:
    return -(-width // LANES) * LANES


def widen(values: Tensor) -> Tensor:
    """With zeros along the last axis, to whole lanes."""
    return functional.pad(values.detach(), [0, whole_lanes(values.shape[-1]) - values.shape[-1]])


def in_lanes(matrix: Tensor) -> Tensor:
    """Flat, as [group of columns, row, lane]."""
    return widen(matrix).reshape(len(matrix), -1, LANES).transpose(0, 1).flatten()


def run(kernel: Callable[..., None], *arguments: object) -> None:
    if (threads := torch.get_num_threads()) != getattr(_told_numba, "threads", None):
        numba.set_num_threads(min(threads, vars(numba.config)["NUMBA_NUM_THREADS"]))
        if (
            torch.get_num_threads() != threads
        ):  # They share OpenMP's setting, which Numba has reset.
            torch.set_num_threads(threads)
        _told_numba.threads = threads
    kernel(*(each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments))
