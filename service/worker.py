"""The process that runs one job: `python -m bnode.service.worker JOB_ID`."""

import logging
import os
import sys
import time

import torch

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.posterior.report.evaluation import Evaluation
from bnode.service.circumstances import gather, load_unfamiliar
from bnode.service.database.connection import Database
from bnode.service.database.tables import Job, State
from bnode.service.devices import CPU
from bnode.service.live.reporter import LiveReporter
from bnode.service.recorder import Recorder
from bnode.service.settings import Settings
from bnode.solvers import SolverError
from bnode.spec.job import JobSpec
from bnode.spec.section import FieldError
from bnode.training.environment import open_device
from bnode.training.evaluation import evaluate
from bnode.training.failures import JobError
from bnode.training.sampling import draw_samples
from bnode.training.trial import trial_step

FLUSH_POLL_SECONDS = 0.05

logger = logging.getLogger(__name__)


def main(job_id: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    settings = Settings.from_environment()
    recorder = Recorder(Database(settings.database_file), job_id, os.getpid())
    with recorder.job() as (_, job):
        logger.info("Running job %s on %s", job.id, job.device)
    try:
        with recorder.recording():
            evaluation = _run(job, settings, recorder)
    except Exception as error:
        logger.exception("The job failed")
        recorder.finish(State.FAILED, _explain(error), _live_report(recorder))
    else:
        state = State.SUCCEEDED if evaluation else State.CANCELLED
        logger.info("The job ends as %s", state)
        recorder.finish(state, None, evaluation or _live_report(recorder))


def _run(job: Job, settings: Settings, recorder: Recorder) -> Evaluation | None:
    """None if the job was stopped."""
    spec = JobSpec.model_validate(job.spec)
    # The executor shows this process one GPU, whatever its number on the server.
    device = open_device(CPU if job.device == CPU else "cuda")
    catalog = Catalog(settings.data_folder, settings.uploads_folder)
    trial_step(spec, catalog.describe(spec.data, spec.likelihood.target_kind), device)
    splits = load_splits(spec.data, catalog, spec.likelihood.target_kind)
    # Before the first step, so that a data set that cannot be had costs no run.
    unfamiliar = load_unfamiliar(spec.data, splits.info, catalog)
    logger.info("Sampling %d steps on %d examples", spec.run.steps, len(splits.train.labels))
    with LiveReporter(settings, job.id, recorder):
        stored = draw_samples(spec, splits, device, settings.draws_folder(job.id), recorder)
    if recorder.should_stop():
        return None
    logger.info("Stored %d draws; scoring them", stored.count)
    _await_metrics(recorder, max(stored.steps(), default=0))
    with recorder.job() as (session, job):
        circumstances = gather(session, job, stored, unfamiliar)
    return evaluate(spec, splits, device, stored, recorder, circumstances)


def _await_metrics(recorder: Recorder, step: int) -> None:
    """The recorder stores them in batches, and the report reads some of them back."""
    while not recorder.should_stop():
        with recorder.job() as (_, job):
            if job.step >= step:
                return
        time.sleep(FLUSH_POLL_SECONDS)


def _live_report(recorder: Recorder) -> Evaluation | None:
    """The last one, which a job keeps if it gets no final report."""
    with recorder.job() as (_, job):
        return Evaluation.model_validate(job.evaluation) if job.evaluation else None


def _explain(error: Exception) -> str:
    match error:
        case JobError() | DataError() | FieldError():
            return str(error)
        case SolverError():
            return f"The draws are stored, but could not be scored. {error}"
        case torch.OutOfMemoryError() | MemoryError():
            return "The device ran out of memory: lower data.batch_size, or shrink the model."
        case OSError():
            return f"A file could not be read or written ({error}): check the server's disk."
    return f"{type(error).__name__}: {error}\nThe job's log has the traceback."


if __name__ == "__main__":
    main(*sys.argv[1:])
