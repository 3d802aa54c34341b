"""The process that makes one attempt at a job: `python -m bnode.service.worker JOB_ID ATTEMPT`.

A job that is wrong fails here, for good. If the process ends with the job still running, as it
does when the database is lost, the scheduler tries again.
"""

import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from bnode.posterior.stores import StoreError
from bnode.service.database import jobs
from bnode.service.database.connection import Database, now
from bnode.service.database.tables import Failure, Job, State
from bnode.service.redaction import filter_output, printable_lines, redact
from bnode.service.settings import Settings, job_files
from bnode.service.storage.job_file import JobFile, newer_snapshot, restore_progress
from bnode.service.worker.recorder import JobTakenError, Recorder
from bnode.training.observer import Setup

# The step loop gives up the interpreter at every launch. Until it is back, a GPU may stand idle.
SWITCH_SECONDS = 1e-4

logger = logging.getLogger(__name__)


class SavingRecorder(Recorder):
    """Adds to the job's row what a restored database lacks, and writes the job's `job.json`."""

    _has_started = False

    def catch_up(self) -> Job:
        """Returns the job, after adding any work that only its folder has. Call it first."""
        with self.job() as (session, job):
            listed = JobFile.of(session, job)
        # A store that has failed fails every later request too, and the attempt explains that.
        with suppress(StoreError):
            if snapshot := newer_snapshot(self.store.within(job_files(job.id)), listed):
                with self.job() as (session, job):
                    restore_progress(session, job, snapshot)
                logger.info("The job was behind its files, and now has %d draws", job.draws)
        return job

    def started(self, setup: Setup) -> None:
        super().started(setup)
        with self.job() as (session, job):
            saved = JobFile.of(session, job)
        saved.write(self.store.within(job_files(job.id)))
        self._has_started = True

    def save_ending(
        self, state: State, error: str | None = None, failure: Failure | None = None
    ) -> None:
        """Records the ending in `job.json`, without retries: the checkpoint is enough to go on."""
        if not self._has_started or self.store.policy.failure:
            return
        with self.job() as (session, job):
            saved = JobFile.of(session, job)
        saved = saved.changed(state=state, error=error, failure=failure, finished_at=time.time())
        try:
            saved.write(self.store.store.within(job_files(job.id)))
        except StoreError as refusal:
            logger.warning("%s", refusal)


def main(job_id: str, attempt: str, wait_for_imports: Callable[[], None] = lambda: None) -> None:
    """`wait_for_imports` is called once the job's heart beats, and before it imports anything."""
    filter_output(redact, printable_lines)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    sys.setswitchinterval(SWITCH_SECONDS)
    settings = Settings.from_environment()
    recorder = SavingRecorder(settings, Database(settings, patient=True), job_id, int(attempt))
    signal.signal(signal.SIGTERM, lambda *_: recorder.stop())
    try:
        _work(settings, recorder, wait_for_imports)
    except JobTakenError as error:
        raise SystemExit(f"{error} This worker ends, and has stored nothing since.") from None


def _work(
    settings: Settings, recorder: SavingRecorder, wait_for_imports: Callable[[], None]
) -> None:
    with recorder.job() as (session, job):
        if job.worker_pid is not None:  # A cluster that has lost its memory can start one twice.
            raise JobTakenError(f"Attempt {job.attempt} at job {job.id} has a worker already.")
        job.worker_host, job.worker_pid = socket.gethostname(), os.getpid()
        job.waiting_for, job.heartbeat_at = None, now(session)
        logger.info("Attempt %d at job %s, on %s", job.attempt, job.id, job.device)
    evaluation = failure = None
    with recorder.recording():
        # Not at the top: importing torch takes seconds, in which the heart must already beat.
        wait_for_imports()
        gc.disable()
        from bnode.service.worker import attempt

        gc.freeze()  # Or every full collection would go through all of torch's objects again.
        gc.enable()

        try:
            evaluation = attempt.run(recorder.catch_up(), settings, recorder)
        except (JobTakenError, DBAPIError):
            raise
        except Exception as error:
            logger.exception("The attempt failed")
            failure = error
        if evaluation:
            with recorder.job() as (session, job):
                jobs.store_final_report(session, job, evaluation.model_dump())
        # Before the job is seen to have ended, as its folder may be deleted from then on.
        if failure:
            why, kind = redact(attempt.explain(failure)), attempt.classify(failure)
            recorder.save_ending(State.FAILED, why, kind)
        else:
            recorder.save_ending(State.SUCCEEDED if evaluation else State.CANCELLED)

    with recorder.job() as (session, job):
        if evaluation:
            jobs.finish(session, job, State.SUCCEEDED)
        elif failure and attempt.outgrew_its_share(job, failure):
            job.shares_gpu = False
            jobs.requeue(session, job, "It outgrew its share of the GPU, and waits for all of it.")
        elif failure:
            jobs.finish(session, job, State.FAILED, why, kind)
        else:
            jobs.requeue(session, job, "Its worker was told to end.")
        logger.info("The job is now %s", job.state)
