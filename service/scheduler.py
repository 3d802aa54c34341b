"""Gives queued jobs their devices, oldest first and one job a device, and sees to lost workers.

All that it knows is in the database, so a restart, or a second server on the home, changes nothing.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from bnode.service.database import jobs
from bnode.service.database.connection import Database
from bnode.service.database.tables import Job, State
from bnode.service.devices import Hardware, NoSuchDeviceError
from bnode.service.executor import Executor

TICK_SECONDS = 0.25
# How long a cancelled job's worker has to store its last draws before it is killed.
CANCEL_GRACE_SECONDS = 20.0

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, database: Database, executor: Executor, hardware: Hardware) -> None:
        self._database, self._executor, self._hardware = database, executor, hardware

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
        with self._database.writing() as session:
            for job in jobs.in_state(session, State.RUNNING):
                self._supervise(session, job)
            running = jobs.in_state(session, State.RUNNING)
            self._executor.forget_all_but({job.id for job in running})
            busy = {job.device for job in running}
            for job in jobs.in_state(session, State.QUEUED):
                busy.add(self._start_if_possible(session, job, busy))

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(TICK_SECONDS):
            try:
                self.tick()
            except Exception:
                logger.exception("The scheduler could not do its round, and will try again.")

    def _supervise(self, session: Session, job: Job) -> None:
        if self._executor.is_alive(job.id):
            asked_at = job.cancel_requested_at
            if asked_at and job.worker_pid and time.time() > asked_at + CANCEL_GRACE_SECONDS:
                message = "The worker did not stop in time and was killed with its last draws."
                jobs.warn(session, job, message)
                self._executor.kill(job.id, job.worker_pid)
        elif job.cancel_requested_at:
            jobs.finish(session, job, State.CANCELLED)
        else:
            error = (
                f"The worker {self._executor.describe_end(job.id)}. The draws that it stored are "
                "kept. See the job's log, and submit it again."
            )
            jobs.finish(session, job, State.FAILED, error)

    def _start_if_possible(self, session: Session, job: Job, busy: set[str | None]) -> str | None:
        request, hardware = job.spec["run"]["device"], self._hardware
        try:
            device = next((name for name in hardware.candidates(request) if name not in busy), None)
            if device is None:
                return None
            pid = self._executor.start(job.id, hardware.gpus.get(device))
        except (NoSuchDeviceError, OSError) as error:
            jobs.finish(session, job, State.FAILED, f"The job could not be started. {error}")
            return None
        jobs.start(session, job, device, socket.gethostname(), pid)
        if request == "auto" and hardware.fault:
            jobs.warn(session, job, f"The job runs on the CPU, because {hardware.fault}.")
        return device
