"""The `dynamics` task: a system of ODEs, fitted to time series."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from bnode.data.catalog import Catalog
from bnode.data.dynamics.observations import Measurements, read_series
from bnode.data.dynamics.summary import describe_series
from bnode.data.dynamics.table import open_table
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.predict.selected import SeriesDraws
from bnode.posterior.report.schema import Status, Verdict
from bnode.posterior.storage.manifest import DrawLayout, SeriesManifest
from bnode.spec.document import Document, merge
from bnode.spec.dynamics.dataset import SeriesData, SeriesSummary, describe_start
from bnode.spec.dynamics.doses import count_doses
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.placing import gpu_memory_bytes
from bnode.spec.dynamics.resolve import ResolvedSeries, examine_series
from bnode.spec.sampling import Mclmc
from bnode.tasks.dynamics.observed import observed_series
from bnode.tasks.prediction import PointwiseRequest, PredictionRequest, SimulationRequest
from bnode.tasks.task import Task
from bnode.tasks.views import LayerView, ObservedSeries, Outline

if TYPE_CHECKING:
    import torch

    from bnode.posterior.report.builder import ReportBuilder
    from bnode.posterior.report.schema import Evaluation
    from bnode.posterior.storage.shards import Shard
    from bnode.training.chains.chains import Chains
    from bnode.training.observer import Observer, Setup

NOT_CONVERGED = (
    "the sampling had not converged, so bands from those draws may be too narrow or misplaced. "
    "The job's report says why, and what to try."
)


class DynamicsTask(Task[SeriesSpec, ResolvedSeries]):
    spec_type = SeriesSpec
    uses_gpu = True
    value_bytes = 8
    worker_modules = ("bnode.tasks.dynamics.build", "bnode.tasks.dynamics.report")
    memory_advice = (
        "lower sampler.chains or model.solver.max_steps, narrow the layers in model.networks, or "
        "with NUTS set sampler.mass to diagonal."
    )
    warning_codes = (*Task.warning_codes, "flat_fit", "prior_bound", "divergences", "residuals")

    def resolve(self, document: object, catalog: Catalog, has_gpu: bool = False) -> ResolvedSeries:
        return examine_series(document, partial(describe_series, catalog), has_gpu)

    def with_earlier_defaults(self, document: Document, catalog: Catalog) -> Document:
        """Writes out the model, sampler and length that a job had before `job.json` was stored.

        The neural ODE was then a bare network, and only slow changes in the data sized a network.
        NUTS stood in MCLMC's place, and the presets had lengths.
        """
        if "preset" in document:
            document = cast(Document, merge({"run": {"steps": 400, "burn_in": 200}}, document))

        def describe(data: SeriesData, model: SeriesModel) -> SeriesSummary:
            info, slow = describe_series(catalog, data, model), {"quick_slope": 0.0}
            sizes = {name: each.model_copy(update=slow) for name, each in info.magnitudes.items()}
            return info.model_copy(update={"magnitudes": sizes})

        spec = examine_series(document, describe).spec
        if "preset" not in document and not document.get("model", {}).get("states"):
            (field,), observed = spec.model.networks, list(spec.data.observe)
            call = f"{field}({', '.join([*observed, *spec.data.inputs])})"
            states = {name: {"rate": f"{call}[{index}]"} for index, name in enumerate(observed)}
            bare = merge({"model": {"states": states, "networks": {field: {}}}}, document)
            spec = examine_series(bare, describe).spec
        exact = {"type": "nuts"} if isinstance(spec.sampler, Mclmc) else {}
        sampler = document.get("sampler", {}) | exact
        return document | {"model": spec.model.model_dump(mode="json"), "sampler": sampler}

    def memory_bytes(self, job: ResolvedSeries, device_bytes: float) -> int:
        """On a CPU a solve takes only the memory that it writes, which is not known beforehand."""
        spec = job.spec
        return (
            0
            if spec.run.device == "cpu"
            else gpu_memory_bytes(spec.sampler.chains, spec.model, job.dataset)
        )

    def load(self, spec: SeriesSpec, catalog: Catalog) -> Measurements:
        table = open_table(catalog, spec.data.dataset)
        return read_series(table, spec.data, spec.model)

    def build(
        self,
        spec: SeriesSpec,
        data: Measurements,
        device: torch.device,
        observer: Observer,
        shards: Sequence[Shard],
    ) -> tuple[Setup, Chains]:
        from bnode.tasks.dynamics.build import build

        return build(spec, data, device, observer, shards)

    def report(
        self, spec: SeriesSpec, data: Measurements, device: torch.device, builder: ReportBuilder
    ) -> Evaluation:
        from bnode.tasks.dynamics.report import assess

        return assess(spec, data, device, builder)

    def warnings(self, verdict: Verdict, steps: int) -> Iterator[str]:
        yield from super().warnings(verdict, steps)
        if any(finding.status == Status.NOT_CONVERGED for finding in verdict.findings):
            yield _not_converged(steps)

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
            doses=sum(count_doses(each.doses, each.span) for each in dataset.series),
            start=describe_start(spec.data, dataset.series),
            layers=layers,
        )

    def is_outdated(self, warning: str, steps: int) -> bool:
        is_earlier = warning.endswith(NOT_CONVERGED) and warning != _not_converged(steps)
        return is_earlier or super().is_outdated(warning, steps)

    def predict(self, request: PredictionRequest, folder: Path, device: str) -> Document:
        from bnode.tasks.dynamics.prediction import predict_series

        return predict_series(request, folder)

    def complete_manifest(
        self, manifest: DrawLayout, stored: Document, catalog: Catalog
    ) -> DrawLayout:
        return SeriesManifest.of(manifest)

    def write_pointwise(self, request: PointwiseRequest, folder: Path) -> Pointwise:
        from bnode.tasks.dynamics.pointwise import write_pointwise

        draws = request.select(SeriesDraws)
        request.check_dataset(open_table(request.catalog, draws.spec.data.dataset).sha256)
        data = self.load(draws.spec, request.catalog)
        return write_pointwise(draws, data, request.observations, folder)

    def observations(self, spec: SeriesSpec, catalog: Catalog, series: int) -> ObservedSeries:
        return observed_series(self.load(spec, catalog), series)

    def simulate(self, request: SimulationRequest) -> Document:
        from bnode.tasks.dynamics.simulation import simulate_series

        return simulate_series(request)


def _not_converged(steps: int) -> str:
    return f"After {steps:,} steps {NOT_CONVERGED}"
