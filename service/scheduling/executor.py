"""What the scheduler needs of whatever runs its workers."""

from typing import Protocol

from bnode.service.database.tables import Job


class Executor(Protocol):
    """It starts `python -m bnode.service.worker JOB_ID ATTEMPT`, and never retries by itself."""

    pool: str
    """Names its devices. Servers whose executors have one name share those devices."""

    def start(self, job: Job) -> None:
        """Starts the job's present attempt on its device. Raises an OSError if it cannot."""
        ...

    def ending(self, job: Job) -> str | None:
        """How that attempt's worker ended, after "The worker". None if it lives or is unknown."""
        ...

    def kill(self, job: Job) -> None:
        """Ends that worker at once, if it is within reach."""
        ...

    def tidy(self) -> None:
        """Called at every round of the scheduler."""
        ...
