"""What `bnode.sample` shows while it runs, and what it returns."""

import io
import json
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from torch import nn

from bnode.data.arrays import Examples
from bnode.models.network.model import seeded_globally
from bnode.posterior.export.contents import Contents
from bnode.posterior.export.export import FORMAT_VERSION, Export, Layout, Metadata, as_safetensors
from bnode.posterior.export.netcdf import as_netcdf
from bnode.posterior.export.npz import as_npz
from bnode.posterior.export.pieces import Piece
from bnode.posterior.export.selection import DrawSelection, Selection
from bnode.posterior.predict.loading import ModulePosterior
from bnode.posterior.predict.selected import Choice
from bnode.posterior.report import schema
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.showing.draw_arrays import DrawArrays
from bnode.posterior.showing.results import Results
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.network.module import ModuleSpec
from bnode.tasks.network.pointwise import write_pointwise
from bnode.training.loop import LocalObserver
from bnode.training.observer import Columns, Divergence


class Watcher(LocalObserver):
    """Shows progress, and keeps the warnings and the metrics of the steps that give draws."""

    def __init__(self, spec: ModuleSpec, *, show: bool) -> None:
        self.warnings, self._divergences = spec.sampler.caveats(), list[schema.Divergence]()
        self._kept_steps = spec.kept_steps
        self.metrics: dict[str, NDArray[np.float64]] = {}
        """Each is shaped [chain, draw]."""
        columns = (
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[loss]}"),
        )
        self._bar = Progress(*columns, console=Console(stderr=True), disable=not show)
        self._line = self._bar.add_task("Sampling", total=spec.run.steps, loss="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.describe("Sampled")
        self._bar.stop()

    def follow(self, spec: ModuleSpec) -> None:
        """Takes note of a run's new length."""
        self._kept_steps, count = spec.kept_steps, len(spec.kept_steps)
        for name, values in self.metrics.items():
            room = (0, 0), (0, max(0, count - values.shape[1]))
            self.metrics[name] = np.pad(values[:, :count], room, constant_values=np.nan)
        self._bar.update(self._line, description="Sampling", total=spec.run.steps)

    def describe(self, activity: str) -> None:
        self._bar.update(self._line, description=activity)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def steps_taken(self, first_step: int, metrics: Columns) -> None:
        kept, last = self._kept_steps, first_step + metrics["loss"].shape[1] - 1
        draws = slice(bisect_left(kept, first_step), bisect_right(kept, last))
        rows = [step - first_step for step in kept[draws]]
        for name, values in metrics.items():
            if name not in self.metrics:
                self.metrics[name] = np.full((len(values), len(kept)), np.nan)
            self.metrics[name][:, draws] = values[:, rows]
        self._bar.update(self._line, completed=last, loss=f"loss {metrics['loss'].mean():.3g}")

    def diverged(self, divergence: Divergence) -> None:
        self._divergences.append(schema.Divergence.model_validate(asdict(divergence)))

    def with_history(self, inputs: ReportInputs) -> ReportInputs:
        readings = self.metrics.get("kinetic_temperature", np.empty(0)).tolist()
        history = {"divergences": self._divergences, "kinetic_temperatures": readings}
        return inputs.model_copy(update=history)


class Fit(ModulePosterior, Results):
    """Made by `bnode.sample`. Its draws are in a temporary folder, so `save` any that you need."""

    def __init__(
        self,
        module: nn.Module,
        spec: ModuleSpec,
        stored: StoredDraws,
        folder: TemporaryDirectory[str],
        report: schema.Evaluation,
        watcher: Watcher,
        used_cuda_graph: bool,
        train: Examples,
    ) -> None:
        contents = Contents.model_construct(
            format_version=FORMAT_VERSION,
            spec=spec.model_dump(mode="json"),
            manifest=stored.manifest,
            chains=list(range(spec.sampler.chains)),
            steps=stored.steps(),
            warnings=watcher.warnings,
        )
        super().__init__(stored, contents, module)
        self._stored, buffers = stored, self._manifest.buffers
        weights = [name for name in stored.manifest.parameters if name not in buffers]
        read = partial(_read_array, stored)
        self._weights, self._train = DrawArrays(weights, read, folder), train
        self.buffers = DrawArrays(buffers, read, folder)
        """The buffers that each draw was sampled with, for the parts in training mode."""
        self.metrics = watcher.metrics
        """The loss and the other metrics at each draw, shaped [chain, draw]."""
        self.report: dict[str, Any] = report.model_dump(mode="json")
        """Its `verdict`, `diagnostics` and `scores`, as in the report of a job."""
        self.used_cuda_graph = used_cuda_graph
        """Whether the steps were replayed from a CUDA graph. On a GPU, a warning says why not."""

    @property
    def draws(self) -> DrawArrays:
        """The sampled weights, by the module's own names."""
        return self._weights

    def __repr__(self) -> str:
        return (
            f"<Fit of {self.spec['name']}: {len(self.chains)} chains of {len(self.steps)} draws. "
            f"{self.report['verdict']['summary']}>"
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the draws as the file's ending says: `.safetensors`, `.npz` or `.nc` for ArviZ.

        `bnode.posterior.load(path, module)` opens a safetensors file, to predict with it again.
        """
        path, layouts = Path(path), {".safetensors": as_safetensors, ".npz": as_npz}
        if path.suffix not in (*layouts, ".nc"):
            raise ValueError(f"End the name {path.name!r} in .safetensors, .npz or .nc.")
        # Beside the file, so that a failure leaves an earlier one of that name whole.
        with TemporaryDirectory(dir=path.parent) as folder:
            with (partial_file := Path(folder, path.name)).open("wb") as file:
                file.writelines(self._export(layouts.get(path.suffix) or self._as_netcdf))
            return partial_file.replace(path)

    def to_arviz(self) -> Any:
        """The draws, their metrics and the observations, in memory and in ArviZ's own form."""
        import arviz

        return arviz.from_netcdf(io.BytesIO(b"".join(self._export(self._as_netcdf))))

    def _export(self, layout: Layout) -> Iterable[bytes]:
        selection = _everything(self._stored, list(self._stored.manifest.parameters))
        export = Export(self._stored, selection, self.spec, self.warnings, layout)
        return export.read(0, export.size_bytes)

    def _as_netcdf(self, selected: DrawSelection, metadata: Metadata) -> list[Piece]:
        from bnode.posterior.export.netcdf_skeleton import lay_out

        def at(name: str, chain: int, steps: Sequence[int]) -> NDArray[np.float64]:
            return np.asarray(self.metrics[name][chain, np.searchsorted(self.steps, steps)])

        def skeleton(plan: str) -> str:
            return json.dumps([*lay_out(json.loads(plan))])

        readings: Any = SimpleNamespace(names=list(self.metrics), at=at)
        draws = self._choose(Choice())
        drawn = self._network(draws.spec, None)
        with TemporaryDirectory(prefix="bnode-") as name, seeded_globally(drawn.model.device, 0):
            pointwise = write_pointwise(draws, drawn, self._train, None, folder := Path(name))
            return as_netcdf(
                selected, metadata, readings, skeleton, pointwise, pointwise.open(folder)
            )


def _everything(stored: StoredDraws, names: Sequence[str]) -> Selection:
    return Selection(range(stored.manifest.chains), range(stored.count), names)


def _read_array(stored: StoredDraws, name: str) -> NDArray[np.floating]:
    selected = DrawSelection(stored, _everything(stored, [name]))
    piece = selected.array(name)
    content = bytearray().join(piece.read(0, piece.size_bytes))
    return np.frombuffer(content, selected.dtype).reshape(selected.shapes[name])
