"""Starts queued jobs, and starts them again when their workers are lost.

All that it knows is in the database, so a restart, or a second server, changes nothing. Each round
looks first without the writer's lock: most have nothing to do, and a frozen worker may hold it.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from bnode.service.database import jobs
from bnode.service.database.connection import Database, now
from bnode.service.database.tables import Job, State
from bnode.service.devices import CPU, Hardware
from bnode.service.scheduling.executor import Executor
from bnode.service.scheduling.placement import Decision, Room, place
from bnode.service.settings import Settings

TICK_SECONDS = 0.25
# How long a cancelled job's worker has to store its last draws before it is killed.
CANCEL_GRACE_SECONDS = 10.0
# A frozen worker that held the database's lock has silenced the others, who now need a moment.
RESPITE_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self, settings: Settings, database: Database, executor: Executor, hardware: Hardware
    ) -> None:
        self._settings, self._database = settings, database
        self._executor, self._hardware = executor, hardware
        self._respite_until = 0.0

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
            for job, device, waiting_for in changes:
                job.waiting_for = waiting_for
                if device:
                    jobs.start(session, job, device, self._executor.pool)
                if device and job.device_request == "auto" and (fault := self._hardware.fault):
                    jobs.warn(session, job, f"The job runs on the CPU, because {fault}.")
        # Only once the attempt is on record, so that no crash leaves two workers with its number.
        for job in (change.job for change in changes if change.device):
            try:
                self._executor.start(job)
            except OSError as error:
                self._give_up_on(job, f"could not be started ({error})")

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(TICK_SECONDS):
            try:
                self.tick()
            except Exception:
                logger.exception("The scheduler could not do its round, and will try again.")

    def _changes(self, session: Session) -> list[Decision]:
        if not (queued := jobs.in_state(session, State.QUEUED)):
            return []
        running = jobs.in_state(session, State.RUNNING)
        rooms = [
            Room(
                device,
                self._settings.cpu_slots if device.id == CPU else self._settings.gpu_slots,
                [
                    job
                    for job in running
                    if (job.pool, job.device) == (self._executor.pool, device.id)
                ],
            )
            for device in self._hardware.describe()
        ]
        decisions = place(queued, rooms, self._hardware.candidates)
        return [
            each for each in decisions if each.device or each.waiting_for != each.job.waiting_for
        ]

    def _supervise(self) -> None:
        with self._database.reading() as session:
            running, moment = jobs.in_state(session, State.RUNNING), now(session)
        for job in sorted(running, key=lambda job: job.heartbeat_at):
            if ending := self._executor.ending(job) or self._reason_to_kill(job, moment):
                self._executor.kill(job)
                self._give_up_on(job, ending)

    def _reason_to_kill(self, job: Job, moment: float) -> str | None:
        if job.cancel_requested_at and moment > job.cancel_requested_at + CANCEL_GRACE_SECONDS:
            return "did not stop in time and was killed"
        patience = self._settings.heartbeat_seconds
        if moment > job.heartbeat_at + patience and time.monotonic() > self._respite_until:
            self._respite_until = time.monotonic() + RESPITE_SECONDS
            return f"gave no sign of life for {patience:g} s"
        return None

    def _give_up_on(self, attempt: Job, ending: str) -> None:
        with self._database.writing() as session:
            if job := jobs.find_attempt(session, attempt.id, attempt.attempt):
                jobs.lose_worker(session, job, ending, self._settings.max_retries)
