"""How a running job reports to whatever started it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import Shard
from bnode.spec.job import BaseSpec

Columns = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Setup:
    spec: BaseSpec
    """With the step size that the trial found, if it named none."""
    manifest: DrawLayout
    engine: str | None
    """The engines of the ODE blocks, joined by `+` if they differ; None if there is no block."""
    engine_reason: str | None
    environment: dict[str, object]


@dataclass(frozen=True)
class Divergence:
    chain: int
    step: int
    back_to: int
    """The job goes on from the state after this step."""
    cause: str
    halvings: int
    """Of that chain's step size, this one included."""


class Observer(Protocol):
    def started(self, setup: Setup) -> None: ...

    def warn(self, message: str) -> None: ...

    def steps_taken(self, first_step: int, metrics: Columns) -> None:
        """Each is shaped [chain, step]. After a divergence, steps come again. Be quick."""
        ...

    def diverged(self, divergence: Divergence) -> None: ...

    def shards_written(self, *shards: Shard) -> None:
        """Called in order, but not always from the same thread."""
        ...

    def checkpoint_taken(self, step: int, checkpoint: bytes) -> None:
        """Called once every step and every shard up to it has been reported."""
        ...

    def should_stop(self) -> bool: ...
