"""The `network` task: a neural network, fitted to labelled examples."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.splits import Splits, split_indices
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.storage.manifest import DrawLayout, Manifest
from bnode.spec.document import Document, merge
from bnode.spec.network.estimate import gpu_memory_bytes
from bnode.spec.network.job import JobSpec, on_any_engine
from bnode.spec.network.resolve import Resolved, examine
from bnode.spec.sampling import is_linearised
from bnode.spec.section import Mistake
from bnode.tasks.prediction import PointwiseRequest, PredictionRequest
from bnode.tasks.task import Task
from bnode.tasks.views import LayerView, Outline

if TYPE_CHECKING:
    import torch

    from bnode.posterior.report.builder import ReportBuilder
    from bnode.posterior.report.schema import Evaluation
    from bnode.posterior.storage.shards import Shard
    from bnode.training.chains.chains import Chains
    from bnode.training.observer import Observer, Setup


class NetworkTask(Task[JobSpec, Resolved]):
    spec_type = JobSpec
    uses_gpu = True
    worker_modules = (
        "bnode.tasks.network.trial",
        "bnode.tasks.network.build",
        "bnode.training.chains.exact.cpu",
    )
    too_large = Mistake("data.batch_size", "lower this or sampler.chains, or shrink the model")
    memory_advice = (
        "lower data.batch_size or sampler.chains, set data.stream, or shrink the model. "
        "`bnode check` estimates what a job needs."
    )

    def resolve(self, document: object, catalog: Catalog, has_gpu: bool = False) -> Resolved:
        return examine(document, catalog.describe, has_gpu)

    def with_earlier_defaults(self, document: Document, catalog: Catalog) -> Document:
        """Those releases gave the prior no fan-in, and so a scale of 1. A preset sets its own."""
        if "preset" in document:
            return document
        return cast(Document, merge({"prior": {"fan_in": False}}, document))

    def try_out(self, spec: JobSpec, catalog: Catalog, device: torch.device) -> None:
        from bnode.tasks.network.trial import trial_step

        dataset = catalog.describe(spec.data, spec.likelihood.target_kind)
        trial_step(spec, dataset, device)

    def load(self, spec: JobSpec, catalog: Catalog) -> Splits:
        from bnode.tasks.network.build import load_data

        return load_data(spec, catalog)

    def build(
        self,
        spec: JobSpec,
        data: Splits,
        device: torch.device,
        observer: Observer,
        shards: Sequence[Shard],
    ) -> tuple[Setup, Chains]:
        from bnode.tasks.network.build import build

        return build(spec, data, device, observer, shards)

    def report(
        self, spec: JobSpec, data: Splits, device: torch.device, builder: ReportBuilder
    ) -> Evaluation:
        from bnode.tasks.network.build import first_model
        from bnode.tasks.network.report import assess

        model = first_model(spec if builder.final else on_any_engine(spec), data, device)
        return assess(spec, model, data, builder)

    def dataset_names(self, stored: Document) -> list[str]:
        data = stored["data"]
        return [data[key] for key in ("dataset", "out_of_distribution") if data.get(key)]

    def outline(self, job: Resolved) -> Outline:
        spec, dataset = job.spec, job.dataset
        layers = [
            LayerView(
                place=place,
                type=layer.type,
                input_shape=entering,
                output_shape=leaving,
                parameter_count=layer.parameter_count(entering),
            )
            for place, layer, entering, leaving, _ in spec.model.trace(dataset.input_shape)
        ]
        return Outline(
            splits=spec.data.split_sizes(dataset),
            classes=dataset.classes,
            input_names=dataset.input_names,
            layers=layers,
            choices=job.choices,
        )

    def memory_bytes(self, job: Resolved, device_bytes: float) -> int:
        return gpu_memory_bytes(job.spec, job.dataset, device_bytes)

    def draw_bytes(self, job: Resolved) -> int:
        """A draw that predicts with the network's tangent holds the mode too."""
        return super().draw_bytes(job) * (2 if is_linearised(job.spec.sampler) else 1)

    def complete_manifest(
        self, manifest: DrawLayout, stored: Document, catalog: Catalog
    ) -> DrawLayout:
        """Adds how the training data was read, unless the manifest already says."""
        if (manifest := Manifest.of(manifest)).precedent:
            return manifest
        precedent = catalog.precedent(stored["data"]["dataset"])
        return manifest.model_copy(update={"precedent": precedent})

    def predict(self, request: PredictionRequest, folder: Path, device: str) -> Document:
        from bnode.tasks.network.prediction import predict_examples

        return predict_examples(request, folder, device)

    def write_pointwise(self, request: PointwiseRequest, folder: Path) -> Pointwise:
        from bnode.tasks.network.prediction import answer_pointwise

        return answer_pointwise(request, folder)

    def image_range(self, manifest: DrawLayout) -> tuple[float, float] | None:
        manifest = Manifest.of(manifest)
        return manifest.input_range if len(manifest.input_shape) == 3 else None

    def read_images(
        self, stored: Document, catalog: Catalog, sha256: str | None, split: str, indices: list[int]
    ) -> NDArray[Any]:
        spec = self.read_spec(stored)
        data, kind = spec.data, spec.likelihood.target_kind
        info = catalog.describe(data, kind)
        if info.sha256 != sha256:
            raise DataError(
                f"The data set {data.dataset!r} is no longer the one that the job ran on: upload "
                "that one again under this name."
            )
        if max(indices) >= (size := data.split_sizes(info).get(split, 0)):
            raise DataError(
                f"The job's {split} split has {size:,} examples: ask for indices below that."
            )
        loaded = catalog.load(data, kind)
        return loaded.examples.inputs[split_indices(data, info, loaded)[split][indices]]
