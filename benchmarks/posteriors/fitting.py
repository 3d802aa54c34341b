"""Runs a network job on arrays in this process, as a worker would."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import Examples, Loaded
from bnode.data.splits import Splits, load_splits
from bnode.posterior.report.network.schema import NetworkEvaluation
from bnode.posterior.stores import LocalStore
from bnode.spec.dataset import DatasetInfo
from bnode.spec.document import merge
from bnode.spec.job import BaseSpec
from bnode.spec.network.job import JobSpec
from bnode.spec.network.resolve import resolve
from bnode.tasks.running import Sampled, draw_samples, run_job
from bnode.training.checks.environment import open_device
from bnode.training.loop import LocalObserver
from bnode.training.observer import Divergence

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Table:
    """Stands for a catalog with one table. Whole-number labels are classes."""

    inputs: Floats
    labels: NDArray[Any]

    def describe(self, *_: object) -> DatasetInfo:
        classes = tuple(range(self.labels.max() + 1)) if self.labels.dtype.kind == "i" else None
        shape, splits = self.inputs.shape[1:], {"train": len(self.inputs)}
        return DatasetInfo(input_shape=shape, input_dtype="float32", classes=classes, splits=splits)

    def load(self, *_: object) -> Loaded:
        labels = self.labels if self.labels.dtype.kind == "i" else self.labels[:, None]
        examples = Examples(self.inputs.astype(np.float32), labels)
        return Loaded(examples, {"train": np.arange(len(labels))})

    def prepare(self, document: dict[str, Any], has_gpu: bool = False) -> tuple[JobSpec, Splits]:
        spec = resolve(merge({"data": {"dataset": "table"}}, document), self.describe, has_gpu)
        return spec, load_splits(spec.data, self)


@dataclass(frozen=True)
class Fit:
    spec: JobSpec
    splits: Splits
    draws: Floats
    """Shaped [chain, draw, parameter]."""
    report: NetworkEvaluation
    divergences: list[Divergence]


class _Listener(LocalObserver):
    def __init__(self) -> None:
        self.divergences: list[Divergence] = []
        self.diverged = self.divergences.append


def fit(document: dict[str, Any], table: Table, device_name: str = "cpu") -> Fit:
    started = time.monotonic()
    spec, splits = table.prepare(document, has_gpu=device_name != "cpu")
    device, listener = open_device(device_name), _Listener()
    with tempfile.TemporaryDirectory() as folder:
        store = LocalStore(Path(folder))

        def sample(spec: BaseSpec, deadline: float) -> Sampled:
            sampled = draw_samples(
                spec, splits, device, store, listener, listener.earlier, deadline
            )
            inputs = sampled.inputs.model_copy(update={"divergences": listener.divergences})
            return sampled._replace(inputs=inputs)

        (stored, _, spec), report = run_job(spec, splits, device, sample, listener, started)
        draws = [
            [
                np.concatenate([draw[name].ravel() for name in stored.manifest.parameters])
                for draw in stored.read(range(stored.count), [chain])
            ]
            for chain in range(spec.sampler.chains)
        ]
    return Fit(spec, splits, np.array(draws, dtype=np.float64), report, listener.divergences)
