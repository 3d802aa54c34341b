"""What the scheduler needs of whatever runs its workers."""

import signal
from typing import NamedTuple, Protocol

from bnode.service.database.tables import Job
from bnode.service.scheduling.placement import Room


class Waiting(NamedTuple):
    """The worker has not been started yet, and its silence means nothing."""

    waiting_for: str


class Ended(NamedTuple):
    how: str
    """It goes on from "The worker"."""
    at_fault: bool = True
    """Whether it uses up one of the job's retries."""


class Executor(Protocol):
    """It runs `bnode.service.worker` for one attempt at a job, and never retries by itself."""

    pool: str
    """Names its devices. Servers whose executors have one name share those devices."""

    def rooms(self) -> list[Room]:
        """One for each device, empty."""
        ...

    def start(self, job: Job) -> None:
        """Starts the job's present attempt on its device. Raises an OSError if it cannot."""
        ...

    def inspect(self, job: Job) -> Waiting | Ended | None:
        """None if that attempt's worker lives, or is another pool's."""
        ...

    def kill(self, job: Job) -> None:
        """Ends that worker, if it is within reach."""
        ...

    def tidy(self) -> None:
        """Called at every round of the scheduler."""
        ...


def exit_words(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, perhaps by the system for lack of memory"
    return f"ended on signal {-code}" if code < 0 else f"exited with status {code}"
