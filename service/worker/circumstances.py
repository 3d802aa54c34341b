"""Gathers what a report needs beside a job's own data and draws."""

import math

import numpy as np
from sqlalchemy.orm import Session

from bnode.data.arrays import Examples
from bnode.data.catalog import Catalog
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.schema import Divergence
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.service.database import metrics
from bnode.service.database.tables import Job
from bnode.spec.dataset import Data, DatasetInfo
from bnode.spec.network.out_of_distribution import check_out_of_distribution
from bnode.tasks.network.report import FINAL, ReportInputs

TEMPERATURE = "kinetic_temperature"
MAX_READINGS = 256


def load_out_of_distribution(data: Data, dataset: DatasetInfo, catalog: Catalog) -> Examples | None:
    """From the test split of `data.out_of_distribution`, or from all of it if it has none."""
    if (reading := check_out_of_distribution(data, dataset, catalog.describe)) is None:
        return None
    examples, splits = catalog.load(*reading)
    rows = splits.get("test", np.arange(len(examples.labels)))
    return examples.take(rows[choose_rows(len(rows), FINAL.out_of_distribution_examples)])


def gather(
    session: Session, job: Job, stored: StoredDraws, out_of_distribution: Examples | None
) -> ReportInputs:
    divergences = [Divergence.model_validate(record) for record in job.divergences]
    return ReportInputs(
        out_of_distribution, _kinetic_temperatures(session, job, stored), divergences
    )


def _kinetic_temperatures(session: Session, job: Job, stored: StoredDraws) -> Floats | None:
    steps = [step for step in stored.steps() if step <= job.step]
    if not steps or TEMPERATURE not in metrics.names(session, job.id):
        return None
    steps = steps[:: math.ceil(len(steps) / MAX_READINGS)]

    def reading(chain: int, step: int) -> float:
        return float(metrics.read(session, job.id, chain, TEMPERATURE, range(step, step + 1))[0])

    chains = range(stored.manifest.chains)
    readings = np.array([[reading(chain, step) for step in steps] for chain in chains])
    # The steps of a recovered job that its database never saw have no readings.
    recorded = ~np.isnan(readings).all(axis=0)
    return readings[:, recorded] if recorded.any() else None
