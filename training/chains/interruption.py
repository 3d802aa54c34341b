"""Lets a job stop within a solve or a pass over its data, either of which can take minutes."""

import time
from collections.abc import Callable, Iterable

from torch import Tensor, nn

from bnode.solvers.runtime.cuda import is_capturing
from bnode.training.chains.graph_chain import Chain

# A step that ends within this time is allowed to, as the job can then go on from that very step.
PATIENCE_SECONDS = 1.0


class BrokenOffError(Exception):
    """The job was asked to stop, and its step did not end in time."""


def allow_interruption(chains: Iterable[Chain], should_stop: Callable[[], bool]) -> None:
    deadline = None

    def check() -> None:
        nonlocal deadline
        if should_stop():
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() >= deadline:
                raise BrokenOffError

    def before_field(_field: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if not is_capturing(arguments[-1]):
            check()

    for chain in chains:
        if chain.probe:
            chain.probe.check_for_stop = check
        for block in chain.blocks:
            # A fused solve is one kernel, and a hook would keep the field from that engine.
            if block.engine()[0] != "fused":
                block.field.register_forward_pre_hook(before_field)
