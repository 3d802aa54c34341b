"""How a running job reports to whatever started it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import Shard
from bnode.spec.job import BaseSpec

Columns = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Setup:
    """What is known of a job once it is built, and before its first step."""

    spec: BaseSpec
    """With the step size that a search found, if it named none."""
    manifest: DrawLayout
    environment: dict[str, object] = field(default_factory=dict)
    """Whatever it takes to repeat the job: versions, and the hash of its data."""
    engine: str | None = None
    """The engines that solve its ODEs, joined by `+` if they differ. None if it has no ODE."""
    engine_reason: str | None = None


@dataclass(frozen=True)
class Divergence:
    chain: int
    step: int
    back_to: int
    """The job goes on from the state after this step."""
    cause: str
    halvings: int
    """How often that chain's step size has been halved, this time included."""


class Observer:
    """Hears what a job does. This one ignores it all, and never asks the job to stop."""

    def started(self, setup: Setup) -> None:
        """Called again whenever the run's length changes, as `run.until` may make it."""

    def warn(self, message: str) -> None: ...

    def steps_taken(self, first_step: int, metrics: Columns) -> None:
        """Each metric is shaped [chain, step]. After a divergence, steps come again. Be quick."""

    def diverged(self, divergence: Divergence) -> None: ...

    def measured(self, inputs: ReportInputs) -> None:
        """Hears every few seconds what the chains have measured, for a provisional report."""

    def shards_written(self, *shards: Shard) -> None:
        """Called in order, but not always from the same thread."""

    def checkpoint_taken(self, step: int, checkpoint: bytes) -> None:
        """Called once every step and every shard up to it has been reported."""

    def should_stop(self) -> bool:
        return False
