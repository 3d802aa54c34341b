"""The `network` task: a neural network, fitted to labelled examples."""

from pathlib import Path
from typing import Any, cast

from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.splits import split_indices
from bnode.posterior.storage.manifest import DrawLayout, Manifest
from bnode.spec.document import Document, merge
from bnode.spec.network.estimate import gpu_memory_bytes
from bnode.spec.network.job import JobSpec
from bnode.spec.network.resolve import Resolved, examine
from bnode.spec.section import Mistake
from bnode.tasks.prediction import PredictionRequest
from bnode.tasks.task import Task
from bnode.tasks.views import LayerView, Outline


class NetworkTask(Task[JobSpec, Resolved]):
    spec_type = JobSpec
    uses_gpu = True
    too_large = Mistake("data.batch_size", "lower this or sampler.chains, or shrink the model")

    def resolve(self, document: object, catalog: Catalog) -> Resolved:
        return examine(document, catalog.describe)

    def with_earlier_defaults(self, document: Document) -> Document:
        """Those releases gave the prior no fan-in, and so a scale of 1. A preset sets its own."""
        if "preset" in document:
            return document
        return cast(Document, merge({"prior": {"fan_in": False}}, document))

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
        )

    def memory_bytes(self, job: Resolved, device_bytes: float) -> int:
        return gpu_memory_bytes(job.spec, job.dataset, device_bytes)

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
