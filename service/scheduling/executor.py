"""What the scheduler needs of whatever runs its workers."""

import signal
from typing import NamedTuple, Protocol

from bnode.service.database.tables import Job
from bnode.service.scheduling.placement import DeviceSlots


class Waiting(NamedTuple):
    """The worker has not been started yet, and its silence means nothing."""

    waiting_for: str


class Ended(NamedTuple):
    """A worker that is gone."""

    how: str
    """How it ended, in words that continue "The worker" in a sentence."""
    at_fault: bool = True
    """Whether it uses up one of the job's retries."""


class Executor(Protocol):
    """Runs `bnode.service.worker` for one attempt at a job. It never retries by itself."""

    pool: str
    """The name of its set of devices. Servers whose executors have one pool share them."""

    def device_slots(self) -> list[DeviceSlots]:
        """Each of its devices, with no job in it."""

    def start(self, job: Job) -> None:
        """Starts the job's present attempt on its device. Raises an OSError if it cannot."""

    def inspect(self, job: Job) -> Waiting | Ended | None:
        """What has become of the attempt's worker. None if it lives, or is another pool's."""

    def kill(self, job: Job) -> None:
        """Ends the attempt's worker, if it is within reach."""

    def tidy(self) -> None:
        """Does the executor's own upkeep. The scheduler calls it at every round."""

    def close(self) -> None:
        """Ends whatever it keeps for jobs to come. The workers of running jobs go on."""


def describe_exit(code: int) -> str:
    """A process's exit status, in the words that `Ended.how` takes."""
    if code == -signal.SIGKILL:
        return "was killed, perhaps by the system for lack of memory"
    return f"ended on signal {-code}" if code < 0 else f"exited with status {code}"
