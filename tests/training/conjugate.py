"""A linear regression whose posterior is known, so that draws of any quality can be written."""

from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import torch

from bnode.data.arrays import Examples, Loaded, consecutive_splits
from bnode.data.splits import load_splits
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import write_shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import LocalStore
from bnode.spec.dataset import DatasetInfo
from bnode.spec.document import merge
from bnode.spec.network.resolve import resolve
from bnode.tasks.network import report
from bnode.tasks.network.build import first_model

CPU = torch.device("cpu")
NOISE = 0.5
SIZES = {"train": 200, "validation": 300, "test": 100}
JOB = {
    "data": {"dataset": "plane", "batch_size": 200, "scale": "none"},
    "model": {"layers": [{"type": "dense", "units": 1}]},
    "likelihood": {"type": "gaussian", "noise": NOISE},
    "prior": {"scale": 1.0},
    "sampler": {"type": "sgld", "step_size": 0.1},
    "run": {"steps": 1000},
}


@dataclass(frozen=True)
class Plane:
    """Stands for a catalog."""

    noise: float = NOISE

    def describe(self, data, kind):
        return DatasetInfo(input_shape=(2,), input_dtype="float32", classes=None, splits=SIZES)

    def load(self, data, kind):
        random = np.random.default_rng(1)
        inputs = random.normal(size=(600, 2)).astype(np.float32)
        labels = inputs @ [[1.0], [-2.0]] + 0.5 + random.normal(0, self.noise, (600, 1))
        return Loaded(Examples(inputs, labels), consecutive_splits(SIZES))


def plane_job(noise=NOISE, **overrides):
    spec = resolve(merge(JOB, overrides), Plane().describe)
    return spec, load_splits(spec.data, Plane(noise), "values")


def white(chains=4, draws=64):
    """Independent standard normals, for `store` to turn into exact draws."""
    return np.random.default_rng(0).normal(size=(chains, draws, 3))


def store(folder, splits, normals):
    design = np.column_stack([splits.train.inputs, np.ones(SIZES["train"])])
    covariance = np.linalg.inv(design.T @ design / NOISE**2 + np.eye(3))
    mean = covariance @ design.T @ splits.train.labels[:, 0] / NOISE**2
    draws = (mean + normals @ np.linalg.cholesky(covariance).T).astype(np.float32)
    manifest = Manifest(
        chains=len(draws),
        parameters={"layers.0.weight": (1, 2), "layers.0.bias": (1,)},
        input_shape=(2,),
        input_range=splits.input_range,
        scaling=splits.scaling,
        classes=None,
        target_scaling=splits.target_scaling,
    )
    steps = list(range(1, draws.shape[1] + 1))
    files = LocalStore(folder)
    return StoredDraws(files, manifest, [write_shard(files, manifest, 0, steps, draws)])


def assessed(folder, normals, inputs=None, final=True, outside=None, **job):
    """With fewer quantities than a job's report, as three weights make them all alike."""
    spec, splits = plane_job(**job)
    builder = ReportBuilder(store(folder, splits, normals), inputs or ReportInputs(), final)
    model, budget = first_model(spec, splits, CPU), replace(report.FINAL, quantities=20)
    with mock.patch.multiple(report, FINAL=budget, LIVE=budget, FIRST_DRAWS=budget.draws):
        return report.assess(spec, model, replace(splits, out_of_distribution=outside), builder)
