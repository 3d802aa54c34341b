"""A downloaded posterior, put to use without a server."""

import os
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from bnode.data.files import Reading, as_paths, link_files
from bnode.data.uploads.options import Options
from bnode.models.network.buffers import Buffers
from bnode.models.network.model import seeded_globally
from bnode.models.network.module_model import ModuleModel, matching_copy
from bnode.posterior.export.contents import Contents, read_contents
from bnode.posterior.predict.dynamics.request import ForecastRequest, as_document
from bnode.posterior.predict.network.custom_layers import lost_buffer_warnings
from bnode.posterior.predict.network.drawn_network import DrawModel, DrawnNetwork
from bnode.posterior.predict.network.inputs import Prepared, prepare_inputs
from bnode.posterior.predict.network.predictive import predict
from bnode.posterior.predict.network.sources import prepare_files
from bnode.posterior.predict.predictions import (
    DEFAULT_LEVEL,
    Prediction,
    RegressionPrediction,
    SeriesPrediction,
    with_index,
)
from bnode.posterior.predict.selected import (
    Choice,
    ModuleDraws,
    NetworkDraws,
    SelectedDraws,
    SeriesDraws,
)
from bnode.posterior.storage.manifest import Manifest, SeriesManifest
from bnode.posterior.storage.shards import Draw
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.network.job import on_any_engine
from bnode.spec.network.module import ModuleInfo, ModuleSpec
from bnode.spec.presets import task_name
from bnode.spec.section import parse_as


class _Opened:
    """What the posterior of any kind of job has: a source of draws, and their description."""

    _draws_type: type[SelectedDraws[Any, Any]]

    def __init__(self, source: Path | StoredDraws, contents: Contents) -> None:
        self._source, self._contents = source, contents
        self.spec: dict[str, Any] = contents.spec
        """The resolved spec of the job."""
        self.chains: list[int] = contents.chains
        """The job's numbers for the chains that the file holds."""
        self.steps: list[int] = contents.steps
        """The step at which each draw was kept."""
        self.warnings: list[str] = contents.warnings
        """What to know before trusting the draws, such as a temperature other than 1."""

    def _choose(self, choice: Choice) -> Any:
        """The chosen draws, as a `_draws_type`."""
        if isinstance(self._source, Path):
            return self._draws_type.of_download(self._source, self._contents, choice)
        return self._draws_type.of_job(self._source, self.spec, self.warnings, choice)


class Posterior(_Opened):
    """Made by `load`. The draws stay in the file and are read one at a time."""

    _draws_type: type[SelectedDraws[Any, Manifest]] = NetworkDraws

    def __init__(self, source: Path | StoredDraws, contents: Contents) -> None:
        super().__init__(source, contents)
        self._manifest = Manifest.of(contents.manifest)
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
        device: str | torch.device | None = None,
    ) -> Prediction | RegressionPrediction:
        """Averages the file's draws `start:stop:thin` over `inputs`.

        Args:
            inputs: Unscaled, like the training data. Images may have their channels first or
                last. A table's rows may be an array in the order of `input_names`, or a data
                frame, records or a dictionary of columns. Or the paths of files and folders.
            level: The probability within a regression's intervals.
            per_draw: Keep each draw's own prediction too.
            options: Settle guesses about files, as those of an upload do.
            device: By default the CPU or, for your own module, the device that it is on.
        """
        draws = self._choose(Choice(chains, start, stop, thin))
        examples = self._prepare(inputs, dict(options or {}))
        for doubt in examples.doubts:
            warnings.warn(doubt, stacklevel=2)
        drawn = self._network(draws.spec, device)
        with seeded_globally(drawn.model.device, 0):  # For a module that is random in eval mode.
            found = predict(draws, examples, drawn, level=level, per_draw=per_draw)
        return with_index(found, inputs)

    def model(self, draw: int, chain: int = 0) -> nn.Module:
        """One draw as a module of its own, on the CPU. `draw` counts as an index of `steps` does.

        It takes a tensor of unscaled inputs, and returns log probabilities shaped [example,
        class], or a regression's means in the targets' own units. For a posterior of your own
        module it is a copy of that, in eval mode and on its device.
        """
        if not -(count := len(self.steps)) <= draw < count:
            raise IndexError(f"There is no draw {draw}: the file holds {count}, counted from 0.")
        chosen = self._choose(Choice([chain], draw % count, draw % count + 1))
        return self._as_module(chosen.spec, *chosen)

    def _network(self, spec: Any, device: str | torch.device | None) -> DrawnNetwork:
        return DrawnNetwork.of_job(spec, self._manifest, torch.device(device or "cpu"))

    def _as_module(self, spec: Any, draw: Draw) -> nn.Module:
        for warning in lost_buffer_warnings(spec, self._manifest):
            warnings.warn(warning, stacklevel=3)
        return DrawModel.of_draw(on_any_engine(spec), self._manifest, draw)

    def _prepare(self, inputs: Any, options: dict[str, Any]) -> Prepared:
        manifest = self._manifest
        if (paths := as_paths(inputs)) is None:
            if options:
                raise ValueError("options say how to read files: give paths, or leave them out.")
            given = inputs.numpy(force=True) if isinstance(inputs, torch.Tensor) else inputs
            return prepare_inputs(given, manifest)
        checked = parse_as(Options, options)
        with TemporaryDirectory() as folder:
            files, reading = link_files(paths, Path(folder)), Reading(checked, Path(folder))
            return prepare_files(files, reading, manifest)


class ModulePosterior(Posterior):
    """The draws of `bnode.sample`, with the module that they are the weights of."""

    _draws_type = ModuleDraws

    def __init__(self, source: Path | StoredDraws, contents: Contents, module: nn.Module) -> None:
        """`module` becomes this object's own."""
        super().__init__(source, contents)
        self._module = module

    def _network(self, spec: ModuleSpec, device: str | torch.device | None) -> DrawnNetwork:
        module = self._module if device is None else deepcopy(self._module).to(device)
        described = self._manifest.target_scaling, self._manifest.buffers, spec.module.traits
        return DrawnNetwork(ModuleModel(module, spec, *described), spec.data.batch_size)

    def _as_module(self, spec: ModuleSpec, draw: Draw) -> nn.Module:
        module = deepcopy(self._module).eval()
        for name, weight in module.named_parameters():
            if name in draw:
                weight.detach().copy_(torch.tensor(draw[name]))
        Buffers(module).load(draw)
        return module


class SeriesPosterior(_Opened):
    """The downloaded draws of a dynamics job, as `bnode.posterior.load` returns them."""

    _draws_type = SeriesDraws

    def __init__(self, source: Path, contents: Contents) -> None:
        super().__init__(source, contents)
        manifest = SeriesManifest.of(contents.manifest)
        self.series: list[str] = [series.name for series in manifest.series if series.name]
        """The series' names, if `data.series` gave any, in the order of an initial state's axis."""

    def predict(
        self,
        times: Any = None,
        *,
        series: str | float | None = None,
        new: bool = False,
        observed: Mapping[str, Any] | None = None,
        initial: Mapping[str, float] | None = None,
        inputs: Mapping[str, Any] | None = None,
        doses: Sequence[Mapping[str, Any]] | None = None,
        parameters: Mapping[str, float] | None = None,
        points: Mapping[str, Any] | None = None,
        level: float = DEFAULT_LEVEL,
        quantiles: Sequence[float] | None = None,
        per_draw: bool = False,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
    ) -> SeriesPrediction:
        """Bands from the file's draws `start:stop:thin`.

        Args:
            times: Numbers in the table's own units, or dates.
            series: Whose start, initial state, inputs, doses and parameters to take.
            new: Draw the parameters that vary from the population, as when no series is named.
            observed: A new series' first observations, each `{"times": ..., "values": ...}`.
            initial: Other initial values, by state.
            inputs: Other inputs, each a number or `{"times": ..., "values": ...}`.
            doses: Other doses, each like `{"time": 0, "amount": 100}`.
            parameters: Other values of parameters, by name.
            points: By network, rows of arguments at which to give its outputs.
            level: The probability between each band's `lower` and `upper`.
            quantiles: Further quantiles to give.
            per_draw: Keep each draw's own path too.
        """
        from bnode.posterior.predict.dynamics.forecast import predict  # Numba is slow to import.

        asked = {"times": times, "series": series, "initial": initial, "inputs": inputs}
        asked |= {"new": new, "observed": observed, "doses": doses, "parameters": parameters}
        request = ForecastRequest.read(
            as_document(asked | {"points": points, "quantiles": quantiles})
        )
        return predict(self._choose(Choice(chains, start, stop, thin)), request, level, per_draw)


def load(
    path: str | os.PathLike[str], module: nn.Module | None = None
) -> Posterior | SeriesPosterior:
    """Opens a file from `bnode download`, `GET /v1/jobs/{id}/samples.safetensors` or `Fit.save`.

    A file holds no code. So one from `bnode.sample` needs the `module` that was sampled, or one
    like it with the same frozen weights. That is copied, and left as it was.
    """
    file, contents = Path(path).resolve(), read_contents(Path(path))
    posterior: Posterior | SeriesPosterior
    match task_name(contents.spec), module:
        case "network", None:
            posterior = Posterior(file, contents)
        case "dynamics", None:
            posterior = SeriesPosterior(file, contents)
        case "module", nn.Module() as given:
            info, shapes = ModuleInfo(**contents.spec["module"]), contents.manifest.parameters
            posterior = ModulePosterior(file, contents, matching_copy(given, info, shapes))
        case "module", _:
            raise ValueError(f"{path} holds the draws of your own module: use load(path, module).")
        case "network" | "dynamics", _:
            raise ValueError(
                f"{path} is the download of a job, which needs no module: leave it out."
            )
        case task, _:
            raise ValueError(f"{path} is of a {task!r:.60} job: read its arrays with safetensors.")
    for warning in posterior.warnings:
        warnings.warn(warning, stacklevel=2)
    return posterior
