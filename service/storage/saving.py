"""A worker's recorder that also keeps the job's folder and its row in agreement."""

import logging
import time
from contextlib import suppress

from bnode.posterior.stores import StoreError
from bnode.service.database.tables import Job, State
from bnode.service.settings import job_files
from bnode.service.storage.catching_up import adopt, later_account
from bnode.service.storage.job_file import JobFile
from bnode.service.worker.recorder import Recorder
from bnode.training.observer import Setup

logger = logging.getLogger(__name__)


class SavingRecorder(Recorder):
    """Takes over what a restored database lacks, and writes the job's `job.json`."""

    _has_started = False

    def catch_up(self) -> Job:
        """The job, with any work that only its folder knew of. Call it before any other write."""
        with self.job() as (session, job):
            listed = JobFile.of(session, job)
        # A store that has failed fails every later request too, and the attempt explains that.
        with suppress(StoreError):
            if account := later_account(self.store.within(job_files(job.id)), listed):
                with self.job() as (session, job):
                    adopt(session, job, account)
                logger.info("The job was behind its files, and now has %d draws", job.draws)
        return job

    def started(self, setup: Setup) -> None:
        super().started(setup)
        with self.job() as (session, job):
            saved = JobFile.of(session, job)
        saved.write(self.store.within(job_files(job.id)))
        self._has_started = True

    def save_ending(self, state: State, error: str | None = None) -> None:
        """Waits for no store. If it fails, the last checkpoint tells how far the job had come."""
        if not self._has_started or self.store.patience.failure:
            return
        with self.job() as (session, job):
            saved = JobFile.of(session, job)
        saved = saved.changed(state=state, error=error, finished_at=time.time())
        try:
            saved.write(self.store.store.within(job_files(job.id)))
        except StoreError as failure:
            logger.warning("%s", failure)
