"""Starts queued jobs, and starts them again when their workers are lost.

All that it knows is in the database, so a restart, or a second server, changes nothing. Each round
looks first without the writer's lock: most have nothing to do, and a frozen worker may hold it.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from bnode.service.database import jobs
from bnode.service.database.connection import Database, LockedError, now
from bnode.service.database.tables import Job, State
from bnode.service.scheduling.admission import Inventory
from bnode.service.scheduling.executor import Ended, Executor, Waiting
from bnode.service.scheduling.placement import Decision, place
from bnode.service.settings import Settings

# After a kill, the time in which the lock must come free before the next worker is suspected.
KILL_PAUSE_SECONDS = 2.0
TICK_SECONDS = 0.25
# How long a cancelled job's worker has to store its last draws before it is killed.
CANCEL_GRACE_SECONDS = 10.0
# After an outage of the database, or a frozen worker's hold on it, the others need a moment.
RECOVERY_SECONDS = 2.0

logger = logging.getLogger(__name__)


class LockWatch:
    """Frees a SQLite database that a worker has frozen in the middle of a commit.

    Nobody can read the database then, so the scheduler cannot see whose heartbeat has stopped. This
    remembers the running jobs from when it last could.
    """

    def __init__(self, database: Database, executor: Executor, settings: Settings) -> None:
        self._database, self._executor, self._settings = database, executor, settings
        self._suspects: list[Job] = []
        self._kill_at, self._written_at = 0.0, 0
        self.killed: set[tuple[str, int]] = set()
        """The job's id and the attempt, for each worker that the watch has killed."""

    def is_readable(self) -> bool:
        """Whether the database can be read. If it stays locked, kills the longest silent worker."""
        try:
            with self._database.reading_at_once() as session:
                running = jobs.in_state(session, State.RUNNING)
        except LockedError:
            written_at = self._settings.database_file.stat().st_mtime_ns
            if written_at != self._written_at:  # On a busy disk, commits follow with no pause.
                self._written_at = written_at
                self._restart_countdown()
            elif self._suspects and time.monotonic() > self._kill_at:
                self._executor.kill(job := self._suspects.pop(0))
                self.killed.add((job.id, job.attempt))
                self._kill_at = time.monotonic() + KILL_PAUSE_SECONDS
            return False
        self._suspects = sorted(running, key=lambda job: job.heartbeat_at)
        self._restart_countdown()
        return True

    def _restart_countdown(self) -> None:
        self._kill_at = time.monotonic() + self._settings.heartbeat_seconds


class Scheduler:
    """Places queued jobs on an executor's devices, and watches their workers."""

    def __init__(
        self, settings: Settings, database: Database, executor: Executor, hardware: Inventory
    ) -> None:
        self._settings, self._database = settings, database
        self._executor, self._hardware = executor, hardware
        self._no_kills_until = 0.0
        self._lock_watch = LockWatch(database, executor, settings)
        self._silent = Ended(f"gave no sign of life for {settings.heartbeat_seconds:g} s")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs a round every `TICK_SECONDS`, in a thread, for the length of a `with` block."""
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop], name="scheduler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def tick(self) -> None:
        """One round: deals with lost workers, then starts the jobs that can start."""
        self._check_workers()
        self._executor.tidy()
        with self._database.reading() as session:
            if not self._changes(session):
                return
        with self._database.writing() as session:
            changes = self._changes(session)
            for job, device, waiting_for, whole_gpu in changes:
                job.waiting_for = waiting_for
                if device:
                    job.shares_gpu &= not whole_gpu
                    jobs.start(session, job, device, self._executor.pool)
                if device and job.device_request == "auto" and (fault := self._hardware.fault):
                    jobs.warn(session, job, f"The job runs on the CPU, because {fault}.")
        # Only once the attempt is on record, so that no crash leaves two workers with its number.
        for job in (change.job for change in changes if change.device):
            try:
                self._executor.start(job)
            except OSError as error:
                self._end_attempt(job, Ended(f"could not be started ({error})"))

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(TICK_SECONDS):
            try:
                if self._lock_watch.is_readable():
                    self.tick()
            except OperationalError as error:
                logger.error("The scheduler waits for the database: %s", error.orig)
                stop.wait(RECOVERY_SECONDS)
                self._no_kills_until = time.monotonic() + 2 * RECOVERY_SECONDS
            except Exception:
                logger.exception("The scheduler could not do its round, and will try again.")

    def _changes(self, session: Session) -> list[Decision]:
        """The decisions that start a job, or change what it waits for."""
        if not (queued := jobs.in_state(session, State.QUEUED)):
            return []
        running = jobs.in_state(session, State.RUNNING)
        targets, pool = self._executor.device_slots(), self._executor.pool
        for target in targets:
            target.jobs = [
                job for job in running if (job.pool, job.device) == (pool, target.device.id)
            ]
        decisions = place(queued, targets, self._hardware.candidates)
        return [
            each for each in decisions if each.device or each.waiting_for != each.job.waiting_for
        ]

    def _check_workers(self) -> None:
        with self._database.reading() as session:
            running, moment = jobs.in_state(session, State.RUNNING), now(session)
        if any((job.id, job.attempt) in self._lock_watch.killed for job in running):
            self._no_kills_until = time.monotonic() + RECOVERY_SECONDS
        for job in sorted(running, key=lambda job: job.heartbeat_at):
            if (job.id, job.attempt) in self._lock_watch.killed:
                self._end_attempt(job, self._silent)
            elif isinstance(found := self._executor.inspect(job), Waiting):
                self._record_waiting(job, found.waiting_for, moment)
            elif ended := found or self._reason_to_kill(job, moment):
                self._executor.kill(job)
                self._end_attempt(job, ended)

    def _record_waiting(self, attempt: Job, waiting_for: str, moment: float) -> None:
        """Renews the heartbeat of an attempt whose worker has not been started yet."""
        due = moment > attempt.heartbeat_at + self._settings.heartbeat_seconds / 4
        if attempt.cancel_requested_at:
            self._executor.kill(attempt)
            self._end_attempt(attempt, Ended("was never started", at_fault=False))
        elif due or attempt.waiting_for != waiting_for:
            with self._database.writing() as session:
                job = jobs.find_attempt(session, attempt.id, attempt.attempt)
                if job and job.worker_pid is None:
                    job.waiting_for, job.heartbeat_at = waiting_for, now(session)

    def _reason_to_kill(self, job: Job, moment: float) -> Ended | None:
        if job.cancel_requested_at and moment > job.cancel_requested_at + CANCEL_GRACE_SECONDS:
            return Ended("did not stop in time and was killed")
        timeout = self._settings.heartbeat_seconds
        if moment > job.heartbeat_at + timeout and time.monotonic() > self._no_kills_until:
            self._no_kills_until = time.monotonic() + RECOVERY_SECONDS
            return self._silent
        return None

    def _end_attempt(self, attempt: Job, ended: Ended) -> None:
        with self._database.writing() as session:
            job = jobs.find_attempt(session, attempt.id, attempt.attempt)
            if job and ended.at_fault:
                jobs.lose_worker(session, job, ended.how, self._settings.max_retries)
            elif job:
                jobs.requeue(session, job, f"Its worker {ended.how}.")
