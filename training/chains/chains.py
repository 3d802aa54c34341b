"""What the step loop needs of a job's chains, however they are advanced."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from bnode.posterior.report.inputs import ReportInputs
from bnode.training.checkpoints import State
from bnode.training.failures import StepError
from bnode.training.observer import Columns, Divergence


class Keep(NamedTuple):
    """Which of a round's steps give draws, and where those go."""

    steps: Container[int]
    stage: Callable[[int, Sequence[Tensor] | Tensor], None]
    """Takes a step and each chain's flat draw, and copies them without waiting for the device."""


class Round(NamedTuple):
    metrics: Columns
    """Of the steps that were applied, each shaped [chain, step].

    Among them are `loss`, `step_seconds` and `host_rss_bytes`. Empty if no step was applied.
    """
    failure: Exception | None = None
    """Why the step after those was not applied. It is raised once their draws are safe."""


class Chains(Protocol):
    """All of a job's chains, which are at the same step between rounds. Steps count from 1."""

    device: torch.device
    done: int
    """How many steps have been applied."""
    max_round_steps: int
    snapshot_steps: int | None
    """How many steps it may take for a divergence to show. None if it shows at once."""

    def start(self) -> None:
        """Finds the first state, which may take long. A resumed job loads one instead."""
        ...

    def advance(self, steps: range, keep: Keep) -> Round:
        """Takes the next `steps`, or as many of the first of them as suits it."""
        ...

    def state_dict(self) -> State:
        """Copies, on the host, of all that the later steps depend on. `step` holds `done`."""
        ...

    def load_state_dict(self, state: State) -> None: ...

    def go_back(self, error: StepError, state: State) -> Divergence:
        """Loads an earlier state and makes the failed chain more careful, or raises a JobError."""
        ...

    def report_inputs(self, *, final: bool) -> ReportInputs:
        """What the chains have measured for the report. It is quick unless it is `final`."""
        ...
