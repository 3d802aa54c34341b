"""A job's data: its splits, and the scaling learnt on the training one."""

from dataclasses import dataclass

import numpy as np

from bnode.data.arrays import Examples, Indices, Loaded, hold_out, summarise
from bnode.data.catalog import Catalog
from bnode.data.gaps import fill_gaps, has_gaps, known_means
from bnode.spec.dataset import Data, DatasetInfo, Scaling, TargetKind


@dataclass(frozen=True)
class Splits:
    info: DatasetInfo
    train: Examples
    held_out: dict[str, Examples]
    """Those of `validation` and `test` that the job has."""
    scaling: Scaling
    input_range: tuple[float, float]
    target_scaling: Scaling | None
    """None if the labels are classes."""
    out_of_distribution: Examples | None = None
    """Examples from `data.out_of_distribution`."""


def load_splits(data: Data, catalog: Catalog, kind: TargetKind = "auto") -> Splits:
    """Loads a job's data set, splits it as `data` says, and learns its scaling."""
    info, loaded = catalog.describe(data, kind), catalog.load(data, kind)
    examples, indices = loaded.examples, split_indices(data, info, loaded)
    names, inputs = info.input_names or (), examples.inputs
    if has_gaps(names) and isinstance(inputs, np.memmap):
        is_centred = data.scale == "auto"
        means = known_means(inputs, indices["train"]) if is_centred else [0.0] * len(names)
        fill_gaps(inputs, names, means)
    train = examples.take(indices.pop("train"))
    held_out = {name: examples.take(rows) for name, rows in indices.items()}

    scaling, input_range = summarise(train.inputs)
    target_scaling = None if info.classes else summarise(train.labels)[0]
    if data.scale == "none":
        scaling = Scaling.none(info.input_shape[0])
        target_scaling = target_scaling and Scaling.none(info.target_size)
    return Splits(info, train, held_out, scaling, input_range, target_scaling)


def split_indices(data: Data, info: DatasetInfo, loaded: Loaded) -> dict[str, Indices]:
    """Which examples are in each of a job's splits."""
    sizes, examples, indices = data.split_sizes(info), loaded.examples, dict(loaded.splits)
    if "validation" in indices and "validation" not in sizes:
        indices["train"] = np.concatenate([indices["train"], indices.pop("validation")])
    for name in ("test", "validation"):
        if name in sizes and name not in indices:
            split = hold_out(indices["train"], examples.labels, sizes[name], data.split_seed)
            indices["train"], indices[name] = split
    return indices
