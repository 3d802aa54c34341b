"""How a running job reports to whatever started it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Shard

Columns = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Setup:
    manifest: Manifest
    engine: str | None
    """The engines of the ODE blocks, joined by `+` if they differ; None if there is no block."""
    engine_reason: str | None
    environment: dict[str, object]


class Observer(Protocol):
    def started(self, setup: Setup) -> None: ...

    def warn(self, message: str) -> None: ...

    def steps_taken(self, metrics: Columns) -> None:
        """One value a metric for each of the next steps. Called by the step loop: be quick."""
        ...

    def shard_written(self, shard: Shard) -> None:
        """Called in order, from the writer's thread."""
        ...

    def should_stop(self) -> bool: ...
