"""Frees a SQLite database that a worker has frozen in the middle of a commit.

Nobody can read the database then, so the scheduler cannot see whose heart has stopped. The
watch remembers the running jobs from when it last could.
"""

import time

from bnode.service.database import jobs
from bnode.service.database.connection import Database, LockedError
from bnode.service.database.tables import Job, State
from bnode.service.scheduling.executor import Executor
from bnode.service.settings import Settings

# After a kill, the time in which the lock must come free before the next worker is suspected.
KILL_PAUSE_SECONDS = 2.0


class LockWatch:
    def __init__(self, database: Database, executor: Executor, settings: Settings) -> None:
        self._database, self._executor, self._settings = database, executor, settings
        self._suspects: list[Job] = []
        self._kill_at, self._written_at = 0.0, 0
        self.killed: set[tuple[str, int]] = set()
        """The job's id and the attempt, for each worker that the watch has killed."""

    def is_readable(self) -> bool:
        """While it is not, kills the workers in turn, beginning with the longest silent."""
        try:
            with self._database.reading_at_once() as session:
                running = jobs.in_state(session, State.RUNNING)
        except LockedError:
            written_at = self._settings.database_file.stat().st_mtime_ns
            if written_at != self._written_at:  # On a busy disk, commits follow with no pause.
                self._written_at = written_at
                self._be_patient()
            elif self._suspects and time.monotonic() > self._kill_at:
                self._executor.kill(job := self._suspects.pop(0))
                self.killed.add((job.id, job.attempt))
                self._kill_at = time.monotonic() + KILL_PAUSE_SECONDS
            return False
        self._suspects = sorted(running, key=lambda job: job.heartbeat_at)
        self._be_patient()
        return True

    def _be_patient(self) -> None:
        self._kill_at = time.monotonic() + self._settings.heartbeat_seconds
