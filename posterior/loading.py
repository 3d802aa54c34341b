"""A downloaded posterior, put to use without a server."""

import os
import warnings
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import safe_open

from bnode.posterior.averages import Prediction, RegressionPrediction
from bnode.posterior.contents import Contents, read_contents
from bnode.posterior.ensemble import average_draws
from bnode.posterior.inputs import prepare_inputs
from bnode.posterior.shards import read_draws
from bnode.spec.job import JobSpec
from bnode.spec.section import SpecError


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
        self.classes = contents.manifest.classes
        """What each column of a prediction's probabilities stands for. None for a regression."""
        self.input_names = contents.manifest.input_names
        """For a table, what each input feature is: a column, or `column=value` for one of text."""

    def predict(
        self, inputs: Any, *, device: str | torch.device = "cpu"
    ) -> Prediction | RegressionPrediction:
        """Averages all draws over `inputs`, which are unscaled, like the training data.

        Images may have their channels first or last. A table's rows may be an array in the order
        of `input_names`, or a data frame or dictionary of its columns.
        """
        if not (self._chains and self.steps):
            raise ValueError(f"{self._path} holds no draws: download it again once some are kept.")
        spec, examples = self._job_spec(), prepare_inputs(inputs, self._manifest)
        with safe_open(self._path, framework="numpy") as file:
            if missing := self._manifest.parameters.keys() - set(file.keys()):
                raise ValueError(
                    f"{self._path} lacks {', '.join(sorted(missing))}: to predict, download the "
                    "posterior without selecting parameters."
                )
            draws = read_draws(file, self._chains, range(len(self.steps)))
            average = average_draws(spec, self._manifest, draws, examples, torch.device(device))
        return average.prediction(self._manifest)

    def _job_spec(self) -> JobSpec:
        try:
            return JobSpec.model_validate(_on_any_engine(self.spec))
        except ValidationError as error:
            raise SpecError.from_validation(error, self.spec) from None


def load(path: str | os.PathLike[str]) -> Posterior:
    """Opens a file from `bnode download` or `GET /v1/jobs/{id}/samples.safetensors`."""
    posterior = Posterior(Path(path).resolve(), read_contents(Path(path)))
    for warning in posterior.warnings:
        warnings.warn(warning, stacklevel=2)
    return posterior


def _on_any_engine(node: Any) -> Any:
    """A job that insisted on the fused engine must still predict on a machine without a GPU."""
    if isinstance(node, dict):
        if node.get("type") == "ode":
            return node | {"solver": node["solver"] | {"engine": "auto"}}
        return {key: _on_any_engine(value) for key, value in node.items()}
    return list(map(_on_any_engine, node)) if isinstance(node, list) else node
