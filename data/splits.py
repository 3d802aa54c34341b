"""A job's data: its splits, and the scaling learnt on the training one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bnode.data.arrays import Examples
from bnode.data.catalog import SOURCES, describe
from bnode.spec.dataset import DatasetInfo, Scaling
from bnode.spec.job import Data

CHUNK_EXAMPLES = 1024


@dataclass(frozen=True)
class Splits:
    info: DatasetInfo
    scaling: Scaling
    train: Examples
    held_out: dict[str, Examples]
    """`test`, and `validation` unless the job trains on everything."""


def load_splits(data: Data, root: Path) -> Splits:
    info = describe(data.dataset, root)
    train, test = SOURCES[data.dataset].load(root)
    held_out = {"test": test}
    if count := data.validation_examples(info.examples):
        train, held_out["validation"] = train.hold_out(count)
    channels = info.input_shape[0]
    unscaled = Scaling(mean=(0.0,) * channels, deviation=(1.0,) * channels)
    return Splits(info, standardise(train) if data.scale == "auto" else unscaled, train, held_out)


def standardise(examples: Examples) -> Scaling:
    """Each channel's mean and deviation, in chunks so that no float copy of the data is made."""
    inputs = examples.inputs.reshape(*examples.inputs.shape[:2], -1)
    chunks = [inputs[at : at + CHUNK_EXAMPLES] for at in range(0, len(inputs), CHUNK_EXAMPLES)]
    mean = inputs.mean(axis=(0, 2), dtype=np.float64)
    squares = sum(np.square(chunk - mean[:, None]).sum(axis=(0, 2)) for chunk in chunks)
    deviation = np.sqrt(squares / inputs[:, 0].size)
    return Scaling(mean=mean.tolist(), deviation=np.where(deviation > 0, deviation, 1).tolist())
