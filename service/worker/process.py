"""The process that makes one attempt at a job: `python -m bnode.service.worker JOB_ID ATTEMPT`.

A job that is wrong fails here, for good. If the process ends with the job still running, as it
does when the database is lost, the scheduler tries again.
"""

import logging
import os
import signal
import socket
import sys

from sqlalchemy.exc import DBAPIError

from bnode.service.database import jobs, reports
from bnode.service.database.connection import Database, now
from bnode.service.database.tables import State
from bnode.service.redaction import filter_output, printable_lines, redact
from bnode.service.settings import Settings
from bnode.service.storage.saving import SavingRecorder
from bnode.service.worker.recorder import JobTakenError

# The step loop gives up the interpreter at every launch. Until it is back, a GPU may stand idle.
SWITCH_SECONDS = 1e-4

logger = logging.getLogger(__name__)


def main(job_id: str, attempt: str) -> None:
    filter_output(redact, printable_lines)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    sys.setswitchinterval(SWITCH_SECONDS)
    settings = Settings.from_environment()
    recorder = SavingRecorder(settings, Database(settings, patient=True), job_id, int(attempt))
    signal.signal(signal.SIGTERM, lambda *_: recorder.stop())
    try:
        _work(settings, recorder)
    except JobTakenError as error:
        raise SystemExit(f"{error} This worker ends, and has stored nothing since.") from None


def _work(settings: Settings, recorder: SavingRecorder) -> None:
    with recorder.job() as (session, job):
        if job.worker_pid is not None:  # A cluster that has lost its memory can start one twice.
            raise JobTakenError(f"Attempt {job.attempt} at job {job.id} has a worker already.")
        job.worker_host, job.worker_pid = socket.gethostname(), os.getpid()
        job.waiting_for, job.heartbeat_at = None, now(session)
        logger.info("Attempt %d at job %s, on %s", job.attempt, job.id, job.device)
    evaluation = failure = None
    with recorder.recording():
        # Not at the top: importing torch takes seconds, in which the heart must already beat.
        from bnode.service.worker import attempt

        try:
            evaluation = attempt.run(recorder.catch_up(), settings, recorder)
        except (JobTakenError, DBAPIError):
            raise
        except Exception as error:
            logger.exception("The attempt failed")
            failure = error
        if evaluation:
            with recorder.job() as (session, job):
                reports.store_final(session, job, evaluation.model_dump())
        # Before the job is seen to have ended, as its folder may be deleted from then on.
        if failure:
            recorder.save_ending(State.FAILED, redact(attempt.explain(failure)))
        else:
            recorder.save_ending(State.SUCCEEDED if evaluation else State.CANCELLED)

    with recorder.job() as (session, job):
        if evaluation:
            jobs.finish(session, job, State.SUCCEEDED)
        elif failure and attempt.outgrew_its_share(job, failure):
            job.shares_gpu = False
            jobs.requeue(session, job, "It outgrew its share of the GPU, and waits for all of it.")
        elif failure:
            jobs.finish(session, job, State.FAILED, attempt.explain(failure))
        else:
            jobs.requeue(session, job, "Its worker was told to end.")
        logger.info("The job is now %s", job.state)
