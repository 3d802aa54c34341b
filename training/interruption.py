"""Lets a job stop within a solve, which in plain PyTorch can take minutes."""

import time
from collections.abc import Callable, Iterable

from torch import Tensor, nn

from bnode.models.layers.ode import OdeBlock
from bnode.solvers.capture import is_capturing

# A step that ends within this time is allowed to, as the job can then go on from that very step.
PATIENCE_SECONDS = 1.0


class BrokenOffError(Exception):
    """The job was asked to stop, and its step did not end in time."""


def allow_interruption(blocks: Iterable[OdeBlock], should_stop: Callable[[], bool]) -> None:
    deadline = None

    def check(_field: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        nonlocal deadline
        if should_stop() and not is_capturing(arguments[-1]):
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() >= deadline:
                raise BrokenOffError

    for block in blocks:
        # A fused solve is one kernel, and a hook would keep the field from that engine.
        if block.engine()[0] != "fused":
            block.field.register_forward_pre_hook(check)
