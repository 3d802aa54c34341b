"""Scores a running job again and again, on one core of the CPU."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.posterior.report.network.checks import with_solvers
from bnode.posterior.report.network.draws import ChosenDraws
from bnode.posterior.report.schema import Evaluation
from bnode.posterior.storage.shards import DamagedShardError
from bnode.posterior.stores import StoreError
from bnode.service.database import jobs
from bnode.service.database.connection import Database
from bnode.service.database.draws import stored_draws
from bnode.service.devices import CPU
from bnode.service.settings import Settings
from bnode.service.worker.circumstances import gather, load_out_of_distribution
from bnode.spec.network.job import JobSpec
from bnode.tasks.network.report import Budget, assess

LIVE = Budget(final=False, draws=64, examples=500, out_of_distribution_examples=250, quantities=200)
# The first report comes soon, and each later one looks at twice the draws, up to the budget.
FIRST_DRAWS = 4
MIN_REST_SECONDS = 3.0
# Rest for each second of work. A job's threads on the CPU all wait for one that has lost its core.
REST, REST_BESIDE_CPU_JOB = 1, 12

logger = logging.getLogger(__name__)


def next_report(job_id: str) -> dict[str, Any] | None:
    """Waits for the job's next provisional report. None means that there will be no more."""
    evaluation = next(_refreshed_reports(job_id), None)
    return evaluation.model_dump() if evaluation else None


@cache
def _refreshed_reports(job_id: str) -> Iterator[Evaluation]:
    logging.basicConfig(format="%(asctime)s %(levelname)s Live report: %(message)s")
    settings = Settings.from_environment()
    database = Database(settings, patient=True)
    with database.reading() as session:
        if (job := jobs.find(session, job_id)) is None:
            return
    # A job may insist on the fused engine, which needs a GPU.
    spec = with_solvers(JobSpec.model_validate(job.spec), lambda _: {"engine": "auto"})
    catalog = Catalog(settings.data_folder, settings.uploads_folder)
    splits = load_splits(spec.data, catalog, spec.likelihood.target_kind)
    out_of_distribution = load_out_of_distribution(spec.data, splits.info, catalog)

    budget, reported = replace(LIVE, draws=FIRST_DRAWS), None
    while True:
        started = time.monotonic()
        with database.reading() as session:
            if (job := jobs.find(session, job_id)) is None:
                return
            stored = stored_draws(session, job, settings.store)
            circumstances = stored and gather(session, job, stored, out_of_distribution)
        if stored and circumstances and stored.count and reported != (stored.count, budget):
            try:
                draws = ChosenDraws(spec, stored, torch.device("cpu"), budget.draws, lambda: False)
                yield assess(draws, splits, circumstances, budget)
            except DamagedShardError as error:
                logger.error("%s", error)
                return
            except StoreError as error:
                logger.warning("%s It will be asked again.", error)
            else:
                reported = stored.count, budget
                budget = replace(budget, draws=min(2 * budget.draws, LIVE.draws))
        # The first reports are small, and most of their time is imports.
        settled = job.device == CPU and budget.draws > 2 * FIRST_DRAWS
        rest = REST_BESIDE_CPU_JOB if settled else REST
        time.sleep(max(MIN_REST_SECONDS, rest * (time.monotonic() - started)))
