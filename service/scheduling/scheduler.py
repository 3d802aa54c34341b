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
from bnode.service.database.connection import Database, now
from bnode.service.database.tables import Job, State
from bnode.service.scheduling.executor import Ended, Executor, Waiting
from bnode.service.scheduling.inventory import Inventory
from bnode.service.scheduling.lock_watch import LockWatch
from bnode.service.scheduling.placement import Decision, place
from bnode.service.settings import Settings

TICK_SECONDS = 0.25
# How long a cancelled job's worker has to store its last draws before it is killed.
CANCEL_GRACE_SECONDS = 10.0
# After an outage of the database, or a frozen worker's hold on it, the others need a moment.
RESPITE_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self, settings: Settings, database: Database, executor: Executor, hardware: Inventory
    ) -> None:
        self._settings, self._database = settings, database
        self._executor, self._hardware = executor, hardware
        self._respite_until = 0.0
        self._lock_watch = LockWatch(database, executor, settings)
        self._silent = Ended(f"gave no sign of life for {settings.heartbeat_seconds:g} s")

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop], name="scheduler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def tick(self) -> None:
        self._supervise()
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
                self._give_up_on(job, Ended(f"could not be started ({error})"))

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(TICK_SECONDS):
            try:
                if self._lock_watch.is_readable():
                    self.tick()
            except OperationalError as error:
                logger.error("The scheduler waits for the database: %s", error.orig)
                stop.wait(RESPITE_SECONDS)
                self._respite_until = time.monotonic() + 2 * RESPITE_SECONDS
            except Exception:
                logger.exception("The scheduler could not do its round, and will try again.")

    def _changes(self, session: Session) -> list[Decision]:
        if not (queued := jobs.in_state(session, State.QUEUED)):
            return []
        running = jobs.in_state(session, State.RUNNING)
        rooms, pool = self._executor.rooms(), self._executor.pool
        for room in rooms:
            room.jobs = [job for job in running if (job.pool, job.device) == (pool, room.device.id)]
        decisions = place(queued, rooms, self._hardware.candidates)
        return [
            each for each in decisions if each.device or each.waiting_for != each.job.waiting_for
        ]

    def _supervise(self) -> None:
        with self._database.reading() as session:
            running, moment = jobs.in_state(session, State.RUNNING), now(session)
        if any((job.id, job.attempt) in self._lock_watch.killed for job in running):
            self._respite_until = time.monotonic() + RESPITE_SECONDS
        for job in sorted(running, key=lambda job: job.heartbeat_at):
            if (job.id, job.attempt) in self._lock_watch.killed:
                self._give_up_on(job, self._silent)
            elif isinstance(found := self._executor.inspect(job), Waiting):
                self._keep_waiting(job, found.waiting_for, moment)
            elif ended := found or self._reason_to_kill(job, moment):
                self._executor.kill(job)
                self._give_up_on(job, ended)

    def _keep_waiting(self, attempt: Job, waiting_for: str, moment: float) -> None:
        """Beats the heart of a worker that does not exist yet."""
        due = moment > attempt.heartbeat_at + self._settings.heartbeat_seconds / 4
        if attempt.cancel_requested_at:
            self._executor.kill(attempt)
            self._give_up_on(attempt, Ended("was never started", at_fault=False))
        elif due or attempt.waiting_for != waiting_for:
            with self._database.writing() as session:
                job = jobs.find_attempt(session, attempt.id, attempt.attempt)
                if job and job.worker_pid is None:
                    job.waiting_for, job.heartbeat_at = waiting_for, now(session)

    def _reason_to_kill(self, job: Job, moment: float) -> Ended | None:
        if job.cancel_requested_at and moment > job.cancel_requested_at + CANCEL_GRACE_SECONDS:
            return Ended("did not stop in time and was killed")
        patience = self._settings.heartbeat_seconds
        if moment > job.heartbeat_at + patience and time.monotonic() > self._respite_until:
            self._respite_until = time.monotonic() + RESPITE_SECONDS
            return self._silent
        return None

    def _give_up_on(self, attempt: Job, ended: Ended) -> None:
        with self._database.writing() as session:
            job = jobs.find_attempt(session, attempt.id, attempt.attempt)
            if job and ended.at_fault:
                jobs.lose_worker(session, job, ended.how, self._settings.max_retries)
            elif job:
                jobs.requeue(session, job, f"Its worker {ended.how}.")
