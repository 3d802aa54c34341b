"""One attempt at a job, from where the last left off to its final report."""

import logging
from contextlib import suppress

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.posterior.report.inputs import StoppedError
from bnode.posterior.report.schema import Evaluation
from bnode.posterior.storage.shards import DamagedShardError
from bnode.posterior.stores import StoreError
from bnode.service.database.draws import QuotaError, shards_of
from bnode.service.database.tables import Failure, Job
from bnode.service.devices import CPU, NoSuchDeviceError, worker_device
from bnode.service.live.reporter import LiveReporter
from bnode.service.settings import Settings, job_files, shard_files
from bnode.service.storage.job_file import RecoveryError
from bnode.service.storage.orphans import orphans
from bnode.service.storage.ownership import MARK_FILE, is_owned, recorded_url, store_record
from bnode.service.worker.checkpoint_files import read_checkpoint
from bnode.service.worker.recorder import Recorder
from bnode.service.worker.report_inputs import with_history
from bnode.solvers import SolverError
from bnode.spec.job import BaseSpec
from bnode.spec.section import FieldError
from bnode.tasks.registry import stored_spec, task_of
from bnode.tasks.running import Sampled, draw_samples, run_job
from bnode.training.checks.environment import open_device
from bnode.training.failures import DivergedError, FailedSolveError, JobError
from bnode.training.loop import Resumption
from bnode.training.monitoring.memory import OutOfMemoryError, explaining_memory, limited_memory

logger = logging.getLogger(__name__)


def run(job: Job, settings: Settings, recorder: Recorder) -> Evaluation | None:
    """None if the job was stopped."""
    if recorder.should_stop():  # While torch was imported.
        return None
    policy = recorder.store.policy
    try:
        _check_store(settings, recorder)
        _sweep(job, recorder, last_attempt=job.attempt - 1)
        evaluation = _sample_and_score(job, settings, recorder)
        if policy.failure:  # A report passes over a check that it could not make.
            raise policy.failure
    except StoppedError:
        return None
    except QuotaError:
        _sweep(job, recorder, last_attempt=job.attempt)
        raise
    except (JobError, StoreError):
        if policy.failure and recorder.should_stop():
            return None
        raise
    return evaluation


def _sample_and_score(job: Job, settings: Settings, recorder: Recorder) -> Evaluation:
    task, spec = task_of(job.spec), stored_spec(job.spec)
    wanted = worker_device(str(job.device), job.device_request, recorder.warn)
    device = open_device(wanted if task.uses_gpu else CPU)
    catalog = Catalog(settings.data_folder, settings.uploads_folder)
    limit_bytes, phase = spec.run.memory_limit_bytes, "loading its data"
    with (
        explaining_memory(lambda: phase, limit_bytes, task.memory_advice),
        limited_memory(device, job.share_bytes if _has_a_share(job) else limit_bytes),
    ):
        task.try_out(spec, catalog, device)
        data = task.load(spec, catalog)

        def sample(spec: BaseSpec, deadline: float) -> Sampled:
            nonlocal phase
            phase, earlier = "sampling", _resumption(recorder)
            logger.info("Sampling %d steps", spec.run.steps)
            with LiveReporter(settings, job.id, recorder):
                store = recorder.store.within(shard_files(job.id))
                sampled = draw_samples(spec, data, device, store, recorder, earlier, deadline)
            phase = "scoring its draws"
            logger.info("Stored %d draws; scoring them", sampled.stored.count)
            with recorder.job() as (session, row):
                inputs = with_history(sampled.inputs, session, row, sampled.stored)
            return sampled._replace(inputs=inputs)

        return run_job(spec, data, device, sample, recorder, recorder.began)[1]


def outgrew_its_share(job: Job, error: Exception) -> bool:
    """The share was the scheduler's guess, so the job deserves another try without it."""
    return isinstance(error, OutOfMemoryError) and _has_a_share(job)


def explain(error: Exception) -> str:
    match error:
        case JobError() | DataError() | FieldError() | QuotaError() | NoSuchDeviceError():
            return str(error)
        case RecoveryError():
            return f"The job's files are kept, but cannot be used. {error} Then resume the job."
        case SolverError():
            return f"The draws are stored, but could not be scored. {error}"
        case DamagedShardError():
            return f"The draws could not be scored. {error} Once it is restored, resume the job."
        case StoreError():
            return f"{error} The stored draws are kept: free or repair the store, then resume."
        case OSError():
            return f"A file could not be read or written ({error}): check the server's disk."
    return f"{type(error).__name__}: {error}\nThe job's log has the traceback."


def classify(error: Exception) -> Failure | None:
    match error:
        case OutOfMemoryError():
            return Failure.MEMORY
        case FailedSolveError() | SolverError():
            return Failure.SOLVE
        case DivergedError():
            return Failure.DIVERGED
    return None


def _has_a_share(job: Job) -> bool:
    return job.device != CPU and job.shares_gpu and not job.spec["run"]["memory_limit_bytes"]


def _check_store(settings: Settings, recorder: Recorder) -> None:
    with recorder.job() as (session, _):
        record = store_record(session)
    if record.url != recorded_url(settings) or not is_owned(recorder.store, record):
        raise JobError(
            f"The worker's store, {recorder.store.url}, is not the database's, or has lost its "
            f"{MARK_FILE}: give every server and worker the same store, restart the servers, and "
            "resume the job."
        )


def _sweep(job: Job, recorder: Recorder, last_attempt: int) -> None:
    """The server would too, but the room may be needed sooner."""
    files = recorder.store.within(job_files(job.id))
    names = [entry.name for entry in files.entries()]
    with recorder.job() as (session, _):
        left = orphans(session, job.id, names, last_attempt)
    with suppress(StoreError):
        files.delete(left)


def _resumption(recorder: Recorder) -> Resumption:
    with recorder.job() as (session, job):
        shards, record = shards_of(session, job), job.checkpoint
    if record is None:
        return Resumption(job.attempt, shards)
    if checkpoint := read_checkpoint(recorder.store.within(job_files(job.id)), record):
        logger.info("Going on from step %d", record["step"])
    else:
        with recorder.job() as (_, job):
            job.checkpoint, job.stored_bytes = None, job.stored_bytes - record["size_bytes"]
        recorder.warn(
            f"The checkpoint {record['name']} is missing or damaged, so the job takes its steps "
            "again from the first. The stored draws stay. Unless a backup was restored, check "
            "the store."
        )
    return Resumption(job.attempt, shards, checkpoint)
