"""A downloaded posterior, put to use without a server."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from bnode.data.files import Reading, as_paths, link_files
from bnode.data.uploads.options import Options
from bnode.posterior.export.contents import Contents, read_contents
from bnode.posterior.predict.dynamics.loading import SeriesPosterior
from bnode.posterior.predict.network.custom_layers import lost_buffer_warnings
from bnode.posterior.predict.network.draw_model import DrawModel
from bnode.posterior.predict.network.inputs import Prepared, prepare_inputs
from bnode.posterior.predict.network.predictive import predict
from bnode.posterior.predict.network.sources import prepare_files
from bnode.posterior.predict.predictions import DEFAULT_LEVEL, Prediction, RegressionPrediction
from bnode.posterior.predict.selected import Choice, SelectedDraws
from bnode.posterior.storage.manifest import Manifest, SeriesManifest
from bnode.spec.section import SpecError


class Posterior:
    """Made by `load`. The draws stay in the file and are read one at a time."""

    def __init__(self, path: Path, contents: Contents) -> None:
        self._path, self._contents, self._manifest = path, contents, Manifest.of(contents.manifest)
        self.spec: dict[str, Any] = contents.spec
        """The resolved spec of the job."""
        self.chains: list[int] = contents.chains
        """The job's numbers for the chains that the file holds."""
        self.steps: list[int] = contents.steps
        """The step at which each draw was kept."""
        self.warnings: list[str] = contents.warnings
        """What to know before trusting the draws, such as a temperature other than 1."""
        self.classes = self._manifest.classes
        """What each column of a prediction's probabilities stands for. None for a regression."""
        self.input_names = self._manifest.input_names
        """For a table, what each input feature is: a column, or `column=value` for one of text."""

    def predict(
        self,
        inputs: Any,
        *,
        level: float = DEFAULT_LEVEL,
        per_draw: bool = False,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
        options: Mapping[str, Any] | None = None,
        device: str | torch.device = "cpu",
    ) -> Prediction | RegressionPrediction:
        """Averages the file's draws `start:stop:thin` over `inputs`.

        Args:
            inputs: Unscaled, like the training data. Images may have their channels first or
                last. A table's rows may be an array in the order of `input_names`, or a data
                frame, records or a dictionary of columns. Or the paths of files and folders.
            level: The probability within a regression's intervals.
            per_draw: Keep each draw's own prediction too.
            options: Settle guesses about files, as those of an upload do.
        """
        draws = self._choose(Choice(chains, start, stop, thin))
        examples = self._prepare(inputs, dict(options or {}))
        for doubt in examples.doubts:
            warnings.warn(doubt, stacklevel=2)
        return predict(draws, examples, torch.device(device), level=level, per_draw=per_draw)

    def model(self, draw: int, chain: int = 0) -> nn.Module:
        """One draw as a module of its own, on the CPU. `draw` counts as an index of `steps` does.

        It takes a tensor of unscaled inputs, and returns log probabilities shaped [example,
        class], or a regression's means in the targets' own units.
        """
        if not -(count := len(self.steps)) <= draw < count:
            raise IndexError(f"There is no draw {draw}: the file holds {count}, counted from 0.")
        chosen = self._choose(Choice([chain], draw % count, draw % count + 1))
        (weights,) = chosen
        for warning in lost_buffer_warnings(chosen.spec, chosen.manifest):
            warnings.warn(warning, stacklevel=2)
        return DrawModel.of_draw(chosen.spec, chosen.manifest, weights)

    def _choose(self, choice: Choice) -> SelectedDraws:
        return SelectedDraws.of_download(self._path, self._contents, choice)

    def _prepare(self, inputs: Any, options: dict[str, Any]) -> Prepared:
        manifest = self._manifest
        if (paths := as_paths(inputs)) is None:
            if options:
                raise ValueError("options say how to read files: give paths, or leave them out.")
            return prepare_inputs(inputs, manifest)
        try:
            checked = Options.model_validate(options)
        except ValidationError as error:
            raise SpecError.from_validation(error, options) from None
        with TemporaryDirectory() as folder:
            files, reading = link_files(paths, Path(folder)), Reading(checked, Path(folder))
            return prepare_files(files, reading, manifest)


def load(path: str | os.PathLike[str]) -> Posterior | SeriesPosterior:
    """Opens a file from `bnode download` or `GET /v1/jobs/{id}/samples.safetensors`."""
    file, contents = Path(path).resolve(), read_contents(Path(path))
    posterior = (
        SeriesPosterior(file, contents, contents.manifest)
        if isinstance(contents.manifest, SeriesManifest)
        else Posterior(file, contents)
    )
    for warning in posterior.warnings:
        warnings.warn(warning, stacklevel=2)
    return posterior
