"""Adds to what a job's chains have measured what only the database remembers."""

import math

import numpy as np
from sqlalchemy.orm import Session

from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Divergence
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.service.database import metrics
from bnode.service.database.tables import Job

TEMPERATURE = "kinetic_temperature"
MAX_READINGS = 256


def with_history(
    inputs: ReportInputs, session: Session, job: Job, stored: StoredDraws
) -> ReportInputs:
    """With the divergences of all the job's attempts, and the temperatures among its metrics."""
    temperatures = inputs.kinetic_temperatures or _kinetic_temperatures(session, job, stored)
    divergences = [Divergence.model_validate(record) for record in job.divergences]
    history = {"divergences": divergences, "kinetic_temperatures": temperatures}
    return inputs.model_copy(update=history)


def _kinetic_temperatures(
    session: Session, job: Job, stored: StoredDraws
) -> list[list[float]] | None:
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
    return readings[:, recorded].tolist() if recorded.any() else None
