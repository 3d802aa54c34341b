"""A worker's recorder that also keeps the job's folder and its row in agreement."""

import logging
import time
from contextlib import suppress

from bnode.posterior.stores import StoreError
from bnode.service.database.tables import Job, State
from bnode.service.settings import job_files
from bnode.service.storage.catch_up import newer_snapshot, restore_progress
from bnode.service.storage.job_file import JobFile
from bnode.service.worker.recorder import Recorder
from bnode.training.observer import Setup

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

    def save_ending(self, state: State, error: str | None = None) -> None:
        """Records the ending in `job.json`, without retries: the checkpoint is enough to go on."""
        if not self._has_started or self.store.policy.failure:
            return
        with self.job() as (session, job):
            saved = JobFile.of(session, job)
        saved = saved.changed(state=state, error=error, finished_at=time.time())
        try:
            saved.write(self.store.store.within(job_files(job.id)))
        except StoreError as failure:
            logger.warning("%s", failure)
