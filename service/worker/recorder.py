"""Writes what a running job reports to the database, without holding up its steps."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict

from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from bnode.data.catalog import Catalog
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.storage.shards import Shard
from bnode.service.database import draws, jobs
from bnode.service.database.connection import Database, now
from bnode.service.database.draws import check_room
from bnode.service.database.metrics import Progress
from bnode.service.database.tables import Job
from bnode.service.settings import Settings, job_files
from bnode.service.storage.retry import RetryingStore, RetryPolicy
from bnode.service.worker.checkpoint_files import delete_checkpoint, write_checkpoint
from bnode.tasks.registry import task_of
from bnode.training.observer import Columns, Divergence, Observer, Setup

FLUSH_SECONDS = 0.5

logger = logging.getLogger(__name__)


class JobTakenError(RuntimeError):
    """The job is no longer this worker's to write to."""


class Recorder(Observer):
    """A thread stores metrics in batches, beats the heart and hears of a cancel."""

    def __init__(self, settings: Settings, database: Database, job_id: str, attempt: int) -> None:
        self._settings, self._database = settings, database
        self._job_id, self._attempt = job_id, attempt
        self._progress, self._stopping, self._asked_at = Progress(), False, time.monotonic()
        self._failure: DBAPIError | None = None
        self.began = time.monotonic()
        self.inputs = ReportInputs()
        """What the chains had measured when they last said."""
        policy = RetryPolicy(settings.store_wait_seconds, self.should_stop, self.warn)
        self.store = RetryingStore(settings.store, policy)

    @contextmanager
    def job(self) -> Iterator[tuple[Session, Job]]:
        """Every step that was reported is stored in the same transaction."""
        if self._failure:
            raise self._failure  # Steps went with that transaction, and later ones would not fit.
        try:
            with self._database.writing() as session:
                if (job := jobs.find_attempt(session, self._job_id, self._attempt)) is None:
                    raise JobTakenError(f"Attempt {self._attempt} at job {self._job_id} is over.")
                self._progress.store(session, job)
                yield session, job
        except DBAPIError as error:
            self._failure = error
            raise

    @contextmanager
    def recording(self) -> Iterator[None]:
        """If the database is lost meanwhile, the job is asked to stop and the reason is raised."""
        done = threading.Event()
        with ThreadPoolExecutor(max_workers=1, thread_name_prefix="recorder") as pool:
            beating = pool.submit(self._beat_until, done)
            beating.add_done_callback(lambda _: self.stop())
            try:
                yield
            finally:
                done.set()
                beating.result()

    def stop(self) -> None:
        self._stopping = True

    def started(self, setup: Setup) -> None:
        logger.info("Engine: %s", setup.engine_reason or "none, as the model has no ODE block")
        logger.info("Sampler: %s", setup.spec.sampler)
        logger.info("Environment: %s", setup.environment)
        catalog = Catalog(self._settings.data_folder, self._settings.uploads_folder)
        spec = setup.spec.model_dump(mode="json")
        manifest = task_of(spec).complete_manifest(setup.manifest, spec, catalog)
        with self.job() as (_, job):
            job.spec, job.total_steps = spec, setup.spec.run.steps
            job.manifest, job.environment = manifest.model_dump(), setup.environment
            job.engine, job.engine_reason = setup.engine, setup.engine_reason

    def warn(self, message: str) -> None:
        logger.warning("%s", message)
        with self.job() as (session, job):
            jobs.warn(session, job, message)

    def steps_taken(self, first_step: int, metrics: Columns) -> None:
        self._progress.add(first_step, metrics)

    def diverged(self, divergence: Divergence) -> None:
        with self.job() as (_, job):
            if asdict(divergence) not in job.divergences:  # A resumed job may meet it again.
                job.divergences = [*job.divergences, asdict(divergence)]

    def measured(self, inputs: ReportInputs) -> None:
        self.inputs = inputs

    def shards_written(self, *shards: Shard) -> None:
        with self.job() as (session, job):
            check_room(session, self._settings.quota_bytes, sum(each.size_bytes for each in shards))
            for shard in shards:
                draws.add_shard(session, job, shard)
            self._progress.announce(session, job)

    def checkpoint_taken(self, step: int, checkpoint: bytes) -> None:
        with self.job() as (_, job):
            if job.checkpoint and job.checkpoint["step"] == step:
                return
        store = self.store.within(job_files(self._job_id))
        record = write_checkpoint(store, step, self._attempt, checkpoint)
        with self.job() as (session, job):
            before = job.checkpoint
            growth = record["size_bytes"] - (before["size_bytes"] if before else 0)
            check_room(session, self._settings.quota_bytes, growth)
            job.checkpoint, job.crashes, job.stored_bytes = record, 0, job.stored_bytes + growth
        if before:
            delete_checkpoint(store, before)

    def should_stop(self) -> bool:
        self._asked_at = time.monotonic()
        return self._stopping

    def _beat_until(self, done: threading.Event) -> None:
        while not done.wait(FLUSH_SECONDS):
            with self.job() as (session, job):
                # Work in progress asks often whether to stop, so a job that does not has hung.
                if time.monotonic() - self._asked_at < self._settings.stall_seconds:
                    job.heartbeat_at = now(session)
                if job.cancel_requested_at:
                    self.stop()
