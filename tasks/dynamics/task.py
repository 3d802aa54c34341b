"""The `dynamics` task: a system of ODEs, fitted to time series."""

from functools import partial
from pathlib import Path

from bnode.data.catalog import Catalog
from bnode.data.dynamics.summary import describe_series
from bnode.spec.document import Document
from bnode.spec.dynamics.dataset import describe_start
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.resolve import ResolvedSeries, examine_series
from bnode.tasks.dynamics import warning as warnings
from bnode.tasks.prediction import PredictionRequest
from bnode.tasks.task import Task
from bnode.tasks.views import LayerView, Outline


class DynamicsTask(Task[SeriesSpec, ResolvedSeries]):
    spec_type = SeriesSpec
    value_bytes = 8

    def resolve(self, document: object, catalog: Catalog) -> ResolvedSeries:
        return examine_series(document, partial(describe_series, catalog))

    def outline(self, job: ResolvedSeries) -> Outline:
        spec, dataset = job.spec, job.dataset
        layers = [
            LayerView(
                place=f"model.networks.{name}[{number}]",
                type="dense",
                input_shape=(fan_in,),
                output_shape=(units,),
                parameter_count=(fan_in + 1) * units,
            )
            for name, network in spec.model.networks.items()
            for number, (fan_in, units) in enumerate(network.layers())
        ]
        return Outline(
            splits=dataset.splits,
            series=len(dataset.series),
            start=describe_start(spec.data, dataset.series),
            layers=layers,
        )

    def is_outdated(self, warning: str, steps: int) -> bool:
        return warnings.is_outdated(warning, steps)

    def predict(self, request: PredictionRequest, folder: Path, device: str) -> Document:
        from bnode.tasks.dynamics.prediction import predict_series

        return predict_series(request, folder)
