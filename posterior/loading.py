"""A downloaded posterior, put to use without a server."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import safe_open

from bnode.posterior.contents import Contents, read_contents
from bnode.posterior.ensemble import average_predictions
from bnode.posterior.shards import read_draws
from bnode.spec.job import JobSpec


@dataclass(frozen=True)
class Prediction:
    probabilities: NDArray[np.float64]
    """The draws' mean class probabilities, shaped [example, class]."""
    labels: NDArray[Any]
    """The most probable class of each example."""
    entropy: NDArray[np.float64]
    """All the uncertainty about each example, in nats."""
    mutual_information: NDArray[np.float64]
    """The part of the entropy that comes from the draws disagreeing."""


class Posterior:
    """Made by `load`. The draws stay in the file and are read one at a time."""

    def __init__(self, path: Path, contents: Contents) -> None:
        self._path, self._manifest, self._chains = path, contents.manifest, len(contents.chains)
        self.spec: dict[str, Any] = contents.spec
        """The resolved spec of the job."""
        self.steps: list[int] = contents.steps
        """The step at which each draw was kept."""
        self.warnings: list[str] = contents.warnings
        """What to know before trusting the draws, such as a temperature other than 1."""

    def predict(self, inputs: ArrayLike, *, device: str | torch.device = "cpu") -> Prediction:
        """Averages all draws over `inputs`, which are unscaled, like the training data."""
        if not (self._chains and self.steps):
            raise ValueError(f"{self._path} holds no draws: download it again once some are kept.")
        spec, examples = JobSpec.model_validate(_on_any_engine(self.spec)), self._checked(inputs)
        with safe_open(self._path, framework="numpy") as file:
            if missing := self._manifest.parameters.keys() - set(file.keys()):
                raise ValueError(
                    f"{self._path} lacks {', '.join(sorted(missing))}: to predict, download the "
                    "posterior without selecting parameters."
                )
            draws = read_draws(file, self._chains, range(len(self.steps)))
            log_probabilities, mean_entropy = average_predictions(
                spec, self._manifest, draws, examples, torch.device(device)
            )
        probabilities = np.exp(log_probabilities)
        entropy = -(probabilities * log_probabilities).sum(axis=1)
        labels = np.asarray(self._manifest.classes)[probabilities.argmax(axis=1)]
        return Prediction(probabilities, labels, entropy, (entropy - mean_entropy).clip(min=0))

    def _checked(self, inputs: ArrayLike) -> NDArray[np.float32]:
        values, shape = np.ascontiguousarray(inputs, dtype=np.float32), self._manifest.input_shape
        if shape[0] == 1 and values.shape[1:] == shape[1:]:
            values = values[:, None]
        if values.shape[1:] != shape or not len(values):
            raise ValueError(
                f"inputs must have shape [examples, {', '.join(map(str, shape))}] with at least "
                f"one example, not {list(values.shape)}."
            )
        if not np.isfinite(values).all():
            example = np.argwhere(~np.isfinite(values))[0, 0]
            raise ValueError(
                f"Example {example} holds NaN or infinity: fill it in or leave it out."
            )
        low, high = self._manifest.input_range
        if 0 < values.max() <= 1 < high / 100:
            warnings.warn(
                f"No input exceeds 1, but the training data ran from {low:g} to {high:g}. Pass "
                "inputs on that scale: the posterior applies its own scaling.",
                stacklevel=3,
            )
        return values


def load(path: str | os.PathLike[str]) -> Posterior:
    """Opens a file from `bnode download` or `GET /v1/jobs/{id}/samples.safetensors`."""
    posterior = Posterior(Path(path).resolve(), read_contents(Path(path)))
    for warning in posterior.warnings:
        warnings.warn(warning, stacklevel=2)
    return posterior


def _on_any_engine(node: Any) -> Any:
    """A job that insisted on the fused engine must still predict on a machine without a GPU."""
    if isinstance(node, dict):
        return {key: _on_any_engine(value) for key, value in node.items() if key != "engine"}
    return list(map(_on_any_engine, node)) if isinstance(node, list) else node
