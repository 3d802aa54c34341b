"""One attempt at a dynamics job."""

from functools import partial

import torch

from bnode.data.catalog import Catalog
from bnode.data.dynamics.observations import read_series
from bnode.data.dynamics.table import open_table
from bnode.posterior.report.dynamics.schema import SeriesEvaluation
from bnode.service.database import reports
from bnode.service.settings import Settings, shard_files
from bnode.service.worker.recorder import Recorder
from bnode.spec.dynamics.job import SeriesSpec
from bnode.tasks.dynamics.build import fit_series
from bnode.training.checkpoints import Resumption
from bnode.training.monitoring.memory import explaining_memory, limited_memory

MEMORY_ADVICE = (
    "lower sampler.chains or model.solver.max_steps, narrow the layers in model.networks, or with "
    "NUTS set sampler.mass to diagonal."
)


def run(
    job_id: str, spec: SeriesSpec, settings: Settings, recorder: Recorder, earlier: Resumption
) -> SeriesEvaluation | None:
    """None if the job was stopped."""
    catalog, limit = (
        Catalog(settings.data_folder, settings.uploads_folder),
        spec.run.memory_limit_bytes,
    )
    with (
        explaining_memory(lambda: "sampling", limit, MEMORY_ADVICE),
        limited_memory(torch.device("cpu"), limit),
    ):
        table = open_table(catalog, spec.data.dataset)
        measurements = read_series(table, spec.data, list(spec.model.states))
        store = recorder.store.within(shard_files(job_id))
        return fit_series(spec, measurements, store, recorder, earlier, partial(_show, recorder))[1]


def _show(recorder: Recorder, evaluation: SeriesEvaluation) -> None:
    with recorder.job() as (_, job):
        reports.store_provisional(job, evaluation.model_dump())
