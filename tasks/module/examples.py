"""From a user's arrays, tensors or `Dataset` to the examples that chains and reports read."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from bnode.data.arrays import DataError, Examples, Inputs, MappedRows, chunks
from bnode.posterior.predict.network.inputs import plain_name
from bnode.spec.network.model import Likelihood

READ_EXAMPLES = 256
# Whole numbers, such as token ids, are held as floats. float32 is exact up to this one.
EXACT_IN_FLOAT32 = 1 << 24


def as_array(values: Any) -> NDArray[Any]:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def column_names(data: Any) -> tuple[str, ...] | None:
    """Those of a pair whose inputs are a data frame, so that later frames are read by name."""
    columns = getattr(data[0], "columns", ()) if isinstance(data, tuple | list) and data else ()
    names = tuple(map(plain_name, columns))
    return names if 0 < len(names) == len(set(names)) else None


def read_pairs(
    data: Any, name: str, folder: Path, columns: tuple[str, ...] | None
) -> tuple[Inputs, NDArray[Any]]:
    """The inputs, with these `columns`, and the labels. A `Dataset` is read once, into `folder`."""
    if isinstance(data, Dataset):
        inputs, labels = _read_dataset(data, name, folder / name)
    elif isinstance(data, tuple | list) and len(data) == 2:
        inputs, labels = map(as_array, data)
        if columns and (own := column_names(data)) and own != columns:
            if missing := set(columns) - set(own):
                raise DataError(f"The inputs of {name} lack the column {min(missing)!r}.")
            inputs = inputs[:, list(map(own.index, columns))]
    else:
        loader = ", such as the loader's .dataset" if isinstance(data, DataLoader) else ""
        raise TypeError(f"{name} must be a pair (x, y) or a Dataset{loader}, not {type(data)}.")
    for part, values in (("inputs", inputs), ("labels", labels)):
        if values.dtype.kind not in "biuf" or not values.shape:
            raise DataError(
                f"The {part} of {name} must be an array of numbers, one row an example."
            )
        if not all(np.isfinite(chunk).all() for chunk in chunks(values)):
            raise DataError(
                f"The {part} of {name} hold NaN or infinity: fill in or drop those rows."
            )
    if len(inputs) != len(labels) or len(labels) < 2:
        raise DataError(
            f"{name} has {len(inputs):,} inputs and {len(labels):,} labels: give as many of each, "
            "and at least two."
        )
    return inputs, labels


def as_stored(inputs: Inputs, float_type: str, path: Path) -> Inputs:
    """As bytes or floats, shaped [example, channel, ...]. Inputs on disk are copied to `path`."""
    if inputs.dtype == np.uint8:
        float_type = "uint8"
    elif (
        inputs.dtype.kind != "f"
        and max(abs(it * 1.0).max() for it in chunks(inputs)) > EXACT_IN_FLOAT32
    ):
        float_type = "float64"
    shape = inputs.shape if len(inputs.shape) > 1 else (len(inputs), 1)
    if isinstance(inputs, np.ndarray):
        return np.require(inputs, float_type, ["C", "W"]).reshape(shape)
    if inputs.dtype == float_type and shape == inputs.shape:
        return inputs
    with path.open("wb") as file:
        file.writelines(chunk.astype(float_type).tobytes() for chunk in chunks(inputs))
    return MappedRows(np.memmap(path, float_type, "r", shape=shape), inputs.indices)


def implied_likelihood(labels: NDArray[Any], outputs: int) -> Likelihood:
    """Floats are values to regress on, and integers are classes."""
    if labels.dtype.kind != "f":
        return Likelihood(type="bernoulli" if outputs == 1 else "categorical")
    if outputs == 1 and np.isin(labels, (0, 1)).all():
        raise DataError(
            "The labels are the floats 0 and 1, which may be classes or values: pass "
            'likelihood={"type": "bernoulli"} or {"type": "gaussian"}.'
        )
    return Likelihood(type="gaussian")


def labelled(
    inputs: Inputs, labels: NDArray[Any], likelihood: Likelihood, outputs: int
) -> Examples:
    """Checks the labels against a module that gives so many `outputs` for each example."""
    labels = labels.reshape(len(labels), -1)
    if likelihood.type == "gaussian":
        if likelihood.noise == "learned" and 2 * labels.shape[1] != outputs:
            raise DataError(
                f"The module gives {outputs} values for each example, and a learned noise takes "
                f"{2 * labels.shape[1]}: the targets' means, and then one for the noise of each."
            )
        if likelihood.output_size(labels.shape[1]) != outputs:
            raise DataError(
                f"The module gives {outputs} values for each example, and the labels hold "
                f"{labels.shape[1]}: match them or, for classes, pass the labels as integers."
            )
        return Examples(inputs, labels.astype(np.float64))
    if (likelihood.type == "bernoulli") != (outputs == 1):
        raise DataError(
            f"The module gives {outputs} logits for each example. A bernoulli likelihood takes "
            "one, and a categorical one takes one for each class."
        )
    if labels.shape[1] != 1 or not np.isin(labels, range(max(2, outputs))).all():
        raise DataError(
            f"Each label must be one class number from 0 to {max(2, outputs) - 1}, as the module "
            f'gives {outputs} logits. For quantities, pass likelihood={{"type": "gaussian"}}.'
        )
    return Examples(inputs, labels[:, 0].astype(np.int64))


def _read_dataset(dataset: Dataset[Any], name: str, path: Path) -> tuple[Inputs, NDArray[Any]]:
    labels, kinds = list[NDArray[Any]](), set[tuple[Any, ...]]()
    with path.open("wb") as file:
        for batch in DataLoader(dataset, READ_EXAMPLES):
            if not (isinstance(batch, list | tuple) and len(batch) == 2):
                raise DataError(f"Each item of {name} must be a pair: an input and its label.")
            inputs = as_array(batch[0])
            kinds.add((inputs.dtype, inputs.shape[1:]))
            file.write(inputs.tobytes())
            labels.append(as_array(batch[1]))
    if len(kinds) != 1:
        raise DataError(f"{name} must hold some inputs, all of one shape and type.")
    ((dtype, shape),), joined = kinds, np.concatenate(labels)
    mapped = np.memmap(path, dtype, "r", shape=(len(joined), *shape))
    return MappedRows(mapped, np.arange(len(joined))), joined
