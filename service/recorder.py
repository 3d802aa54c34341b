"""Writes what a running job reports to the database, without holding up its steps."""

import logging
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
from sqlalchemy.orm import Session

from bnode.posterior.report.evaluation import Evaluation
from bnode.posterior.shards import Shard
from bnode.service.database import draws, jobs, metrics
from bnode.service.database.connection import Database
from bnode.service.database.tables import Job, State
from bnode.service.series import json_numbers
from bnode.training.observer import Columns, Divergence, Setup

FLUSH_SECONDS = 0.5

logger = logging.getLogger(__name__)


class JobTakenError(RuntimeError):
    """The job is no longer this worker's to write to."""


class Recorder:
    """An `Observer`. Metrics are stored in batches, by a thread that also watches for a cancel."""

    def __init__(self, database: Database, job_id: str, pid: int) -> None:
        self._database, self._job_id, self._pid = database, job_id, pid
        self._pending: queue.SimpleQueue[tuple[int, Columns]] = queue.SimpleQueue()
        self._latest: dict[str, float | None] = {}
        self._stop_job = threading.Event()

    @contextmanager
    def job(self) -> Iterator[tuple[Session, Job]]:
        with self._database.writing() as session:
            job = jobs.find(session, self._job_id)
            if job is None or job.state != State.RUNNING or job.worker_pid != self._pid:
                raise JobTakenError(f"Job {self._job_id} is not running in process {self._pid}.")
            yield session, job

    @contextmanager
    def recording(self) -> Iterator[None]:
        """On leaving, every step that was reported is stored, or the reason is raised."""
        done = threading.Event()
        with ThreadPoolExecutor(max_workers=1, thread_name_prefix="recorder") as pool:
            flusher = pool.submit(self._flush_until, done)
            flusher.add_done_callback(lambda _: self._stop_job.set())
            try:
                yield
            finally:
                done.set()
                flusher.result()

    def started(self, setup: Setup) -> None:
        logger.info("Engine: %s", setup.engine_reason or "none, as the model has no ODE block")
        logger.info("Sampler: %s", setup.spec.sampler)
        logger.info("Environment: %s", setup.environment)
        with self.job() as (_, job):
            job.spec = setup.spec.model_dump(mode="json")
            job.manifest, job.environment = setup.manifest.model_dump(), setup.environment
            job.engine, job.engine_reason = setup.engine, setup.engine_reason

    def warn(self, message: str) -> None:
        logger.warning("%s", message)
        with self.job() as (session, job):
            jobs.warn(session, job, message)

    def steps_taken(self, first_step: int, metrics: Columns) -> None:
        self._pending.put((first_step, metrics))

    def diverged(self, divergence: Divergence) -> None:
        with self.job() as (_, job):
            job.divergences = [*job.divergences, asdict(divergence)]

    def shard_written(self, shard: Shard) -> None:
        with self.job() as (session, job):
            draws.add_shard(session, job, shard)

    def should_stop(self) -> bool:
        return self._stop_job.is_set()

    def finish(self, state: State, error: str | None, evaluation: Evaluation | None) -> None:
        with self.job() as (session, job):
            job.evaluation = evaluation.model_dump() if evaluation else None
            jobs.announce_progress(session, job, self._latest)
            jobs.finish(session, job, state, error)

    def _flush_until(self, done: threading.Event) -> None:
        while not done.wait(FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        rounds = [self._pending.get() for _ in range(self._pending.qsize())]
        with self.job() as (session, job):
            if job.cancel_requested_at:
                self._stop_job.set()
            for first_step, columns in _join(rounds):
                metrics.write(session, job.id, first_step, columns)
                job.step = first_step + columns["loss"].shape[1] - 1
                for name, rows in columns.items():
                    column = rows.mean(axis=0)
                    known = json_numbers(name, column[np.isfinite(column)][-1:])
                    self._latest[name] = known[0] if known else self._latest.get(name)
                jobs.announce_progress(session, job, self._latest)


def _join(rounds: list[tuple[int, Columns]]) -> Iterator[tuple[int, Columns]]:
    """Rounds as one, as far as each goes on where the last left off."""
    runs: list[tuple[int, list[Columns]]] = []
    following = None
    for first_step, columns in rounds:
        if first_step != following:
            runs.append((first_step, []))
        runs[-1][1].append(columns)
        following = first_step + columns["loss"].shape[1]
    for first_step, parts in runs:
        yield first_step, {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
