"""Small jobs on simulated tables, for the samplers that take a whole training split."""

import numpy as np

from benchmarks.posteriors.fitting import Table
from bnode.spec.document import merge
from tests.training.jobs import Job


def dense(units, activation="none"):
    return {"type": "dense", "units": units, "activation": activation}


def ode(*field, **keys):
    return {"type": "ode", "field": list(field), "solver": {"step_size": 1.0}} | keys


def wavy(rows=150, seed=0):
    """A sine, whose noise grows from 0.05 at the left to 0.5 at the right."""
    random = np.random.default_rng(seed)
    inputs = random.uniform(-1, 1, (rows, 2))
    return Table(inputs, random.normal(np.sin(3 * inputs[:, 0]), noise_of(inputs)))


def noise_of(inputs):
    return 0.05 * 10 ** ((inputs[:, 0] + 1) / 2)


def blobs(classes, rows=150):
    labels = np.arange(rows) % classes
    return Table(np.random.default_rng(0).normal(size=(rows, 3)) + labels[:, None], labels)


SMALL = {
    "model": {"layers": [dense(5, "tanh"), ode(dense(5, "tanh")), dense(1)]},
    "sampler": {"type": "mclmc", "chains": 3},
    "run": {"steps": 120, "burn_in": 60, "thin": 5},
}


def table_job(folder, device="cpu", table=None, stop_after=float("inf"), **overrides):
    spec, splits = (table or wavy()).prepare(merge(SMALL, overrides))
    return Job(spec, folder, device, stop_after, splits)
