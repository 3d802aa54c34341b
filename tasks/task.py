"""`Task`: all that the service needs to know about one kind of job.

The API process imports every task, so a task's module must not import torch or Numba. Methods that
only a worker or a helper process calls import them where they are needed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.storage.manifest import DrawLayout
from bnode.spec.document import Document
from bnode.spec.job import ResolvedJob, SpecT
from bnode.spec.run_length import OVERRUN_WARNING
from bnode.spec.sampling import MAX_CHAINS
from bnode.spec.section import FieldError, Mistake
from bnode.tasks.prediction import (
    PointwiseRequest,
    PredictionRequest,
    RefusedError,
    SimulationRequest,
)
from bnode.tasks.views import ObservedSeries, Outline, Results

if TYPE_CHECKING:
    import torch

    from bnode.posterior.report.builder import ReportBuilder
    from bnode.posterior.report.schema import Evaluation, Verdict
    from bnode.posterior.storage.shards import Shard
    from bnode.training.chains.chains import Chains
    from bnode.training.observer import Observer, Setup

JobT = TypeVar("JobT", bound=ResolvedJob[Any])

METRIC_BYTES_PER_STEP = 100


class Task(ABC, Generic[SpecT, JobT]):
    """A kind of job, chosen by the value of a spec's `task` key.

    A package adds one by naming its subclass in the entry point group `bnode.tasks`. It is built
    with no arguments, in any process that needs it, and holds no state.
    """

    spec_type: type[SpecT]
    """The class of its resolved spec: a subclass of `BaseSpec`."""
    uses_gpu: ClassVar[bool] = False
    """Whether its jobs can run on a GPU. Otherwise they are always placed on the CPU."""
    value_bytes: ClassVar[int] = 4
    """The stored size of one value of a draw."""
    too_large: ClassVar[Mistake] = Mistake("sampler.chains", "lower this, or shrink the model")
    """The field to blame for a job that cannot fit its device, and advice about that field."""
    worker_modules: ClassVar[Sequence[str]] = ()
    """Modules that its jobs import on their way. A spare worker imports them while it waits."""
    memory_advice: ClassVar[str] = "lower sampler.chains, or shrink the model."
    """How to make a job that ran out of memory fit, as the end of a sentence."""
    warning_codes: ClassVar[Sequence[str]] = (
        *("worse_than_blind", "absurd_draws", "stuck_draws", "check_failed"),
    )
    """The findings that also become warnings of the job, and so travel with its draws."""

    @abstractmethod
    def resolve(self, document: object, catalog: Catalog, has_gpu: bool = False) -> JobT:
        """Fills in a submitted document's defaults, and checks it against its data.

        Resolving a stored spec must give that same spec, since resuming a job does so.
        `bnode.spec.run_length.resolve_spec` is enough for a job with no defaults of its own.

        Args:
            document: The request's JSON, not yet checked in any way.
            catalog: The built-in and uploaded data sets.
            has_gpu: Whether a job that asks for no device would get a GPU.

        Raises:
            SpecError: It names the field at fault.
        """

    def try_out(self, spec: SpecT, catalog: Catalog, device: torch.device) -> None:
        """A quick test on the worker's device, before any data is read. It raises a JobError."""
        return

    def load(self, spec: SpecT, catalog: Catalog) -> Any:
        """Reads the job's data, in whatever form `build` and `report` take it."""
        return None

    @abstractmethod
    def build(
        self,
        spec: SpecT,
        data: Any,
        device: torch.device,
        observer: Observer,
        shards: Sequence[Shard],
    ) -> tuple[Setup, Chains]:
        """Makes the job's chains, not yet started, and says what their draws will hold.

        Args:
            spec: The resolved spec.
            data: What `load` gave.
            device: Where the job was placed.
            observer: For warnings, and for long work to ask whether it should stop.
            shards: What earlier attempts stored. New draws must keep their layout.
        """

    @abstractmethod
    def report(
        self, spec: SpecT, data: Any, device: torch.device, builder: ReportBuilder
    ) -> Evaluation:
        """Scores and judges the builder's draws. `builder.evaluate_parameters` may be enough."""

    def warnings(self, verdict: Verdict, steps: int) -> Iterator[str]:
        """What of the final verdict on a run of `steps` becomes warnings of the job."""
        for finding in verdict.findings:
            if finding.code in self.warning_codes:
                yield f"{finding.message} {finding.advice}"

    def read_spec(self, stored: Document) -> SpecT:
        """Parses a spec that was resolved earlier, without looking at any data."""
        return self.spec_type.model_validate(stored)

    def with_earlier_defaults(self, document: Document, catalog: Catalog) -> Document:
        """Fills in the defaults that have changed since the releases that wrote no `job.json`.

        `bnode recover --spec` applies this to the spec that the user gives for such a job.
        """
        return document

    def dataset_names(self, stored: Document) -> list[str]:
        """The data sets that a stored spec uses, the one that it is fitted to first.

        None of them can be deleted while the job is queued or running.
        """
        match stored:
            case {"data": {"dataset": str(name)}}:
                return [name]
        return []

    def outline(self, job: JobT) -> Outline:
        """The job's data and layers, as `bnode check` shows them."""
        return Outline()

    def memory_bytes(self, job: JobT, device_bytes: float) -> int:
        """The job's estimated peak on a GPU that has `device_bytes`, which may be infinite."""
        return 0

    def draw_bytes(self, job: JobT) -> int:
        """The stored size of one draw of one chain."""
        return self.value_bytes * job.parameter_count

    def disk_bytes(self, job: JobT) -> int:
        """The estimated size of the job's draws and metrics once it has finished."""
        draws = len(job.spec.kept_steps) * self.draw_bytes(job)
        chains, metrics = job.spec.sampler.chains, METRIC_BYTES_PER_STEP * job.spec.run.steps
        return int(chains * draws + min(chains, MAX_CHAINS) * metrics)

    def complete_manifest(
        self, manifest: DrawLayout, stored: Document, catalog: Catalog
    ) -> DrawLayout:
        """Adds to a manifest whatever else a download or a prediction needs from the catalog."""
        return manifest

    def read_report(self, stored: Document) -> Results:
        """The parts of a stored report that the API shows. `stored` is empty before the first."""
        return Results.of(stored)

    def is_outdated(self, warning: str, steps: int) -> bool:
        """Whether an earlier warning stops holding once a run of `steps` steps has its report."""
        return warning == OVERRUN_WARNING

    def predict(self, request: PredictionRequest, folder: Path, device: str) -> Document:
        """Answers a request for predictions, in a helper process.

        Args:
            request: The draws to use, and the request's options.
            folder: Scratch space. It holds the request's body, unless files were sent.
            device: `cpu` or `cuda`.

        Returns:
            The answer, as JSON values with no NaN.

        Raises:
            RefusedError: It has the HTTP status, and the field at fault.
        """
        message = "This kind of job makes no predictions: download its draws instead."
        raise RefusedError(HTTPStatus.CONFLICT, message)

    def write_pointwise(self, request: PointwiseRequest, folder: Path) -> Pointwise:
        """Writes ArviZ's groups of observations for a NetCDF download, in a helper process.

        Raises a DataError or a FieldError if the job's data can no longer be had.
        """
        return Pointwise()

    def simulate(self, request: SimulationRequest) -> Document:
        """Answers as `predict` does, from the priors of a spec that need not have been fitted."""
        message = "This kind of job cannot be simulated. One with `task: dynamics` can."
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message, "spec.task")

    def observations(self, spec: SpecT, catalog: Catalog, series: int) -> ObservedSeries:
        """The measurements of the series in that place. Raises a FieldError or a DataError."""
        raise FieldError("task", "This kind of job has no series. One with `task: dynamics` has.")

    def image_range(self, manifest: DrawLayout) -> tuple[float, float] | None:
        """The input values to show as black and as white. None if the inputs are not images."""
        return None

    def read_images(
        self, stored: Document, catalog: Catalog, sha256: str | None, split: str, indices: list[int]
    ) -> NDArray[Any]:
        """Held-out inputs shaped [index, channel, height, width], read in a helper process.

        Raises a DataError if an index is beyond the split, or if the data set's hash is no longer
        `sha256`.
        """
        raise DataError("The job's inputs are not images.")
