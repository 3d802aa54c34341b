"""From the document that a user sent to a spec that is complete and known to fit its data."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import cast

from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.document import Document
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.job import ResolvedJob, RunRequest
from bnode.spec.network import estimate
from bnode.spec.network.choices.sampling import time_warnings
from bnode.spec.network.choices.settling import settle
from bnode.spec.network.job import JobRequest, JobSpec
from bnode.spec.network.layers import Dropout
from bnode.spec.network.model_checks import check_layer_count
from bnode.spec.network.out_of_distribution import check_out_of_distribution
from bnode.spec.presets import apply_preset
from bnode.spec.sampling import Optimiser
from bnode.spec.section import FieldError, blaming_field, naming_mistakes

Describe = Callable[[Data, TargetKind], DatasetInfo]
"""Describes a data set. Raises a ValueError if the data set cannot be used in that way."""

DYNAMICS_KEYS = {
    "model": set(SeriesModel.model_fields),
    "data": SeriesData.model_fields.keys() - Data.model_fields.keys(),
}


@dataclass(frozen=True, kw_only=True)
class Resolved(ResolvedJob[JobSpec]):
    """A resolved network job."""

    dataset: DatasetInfo
    choices: dict[str, str]
    """By a section that the document left out, what was chosen for it, in words."""


def resolve(document: object, describe: Describe, has_gpu: bool = False) -> JobSpec:
    """The spec that `examine` resolves."""
    return examine(document, describe, has_gpu).spec


def examine(document: object, describe: Describe, has_gpu: bool = False) -> Resolved:
    """Fills in a submitted document's defaults, and checks it against its data set.

    Raises a SpecError that names the field.
    """
    merged = apply_preset(document)
    with naming_mistakes(merged, JobRequest):
        check_layer_count(document)
        _check_task(merged)
        sections, sampler_keys = _without_untyped_sampler(merged)
        request, written = JobRequest.model_validate(sections), cast(Document, document)
        dataset = _describe(request, describe)
        check_out_of_distribution(request.data, dataset, describe)
        data = _settle_data(request.data, dataset, written.get("data", ()))
        epoch = _steps_per_epoch(data, request.run, dataset)
        given = request, sampler_keys, data, dataset, has_gpu
        spec, choices, pace = settle(*given, written.get("run", ()))
    return Resolved(
        spec=spec,
        dataset=dataset,
        choices=choices,
        parameter_count=estimate.parameter_count(spec, dataset),
        warnings=[*_warnings(spec, dataset), *time_warnings(spec.sampler, spec.run, pace)],
        dataset_sha256=dataset.sha256,
        steps_per_epoch=epoch,
    )


def _without_untyped_sampler(document: object) -> tuple[object, Document]:
    """A sampler with no `type` can be checked only once that is chosen. Gives its keys apart."""
    match document:
        case {"sampler": dict(keys), **others} if "type" not in keys:
            return others, keys
    return document, {}


def _warnings(spec: JobSpec, dataset: DatasetInfo) -> Iterator[str]:
    yield from dataset.notes
    yield from spec.sampler.caveats()
    layers = (placed.layer for placed in spec.model.trace(dataset.input_shape))
    if any(isinstance(layer, Dropout) and layer.rate for layer in layers):
        yield (
            "Dropout is on while sampling and off in prediction, so the draws follow a noisy "
            "version of the model's likelihood, not its exact posterior."
        )
    if spec.data.test and "test" in dataset.splits and not dataset.group:
        yield "data.test has no effect, as the data set brings its own test split."
    if spec.sampler.chains * len(spec.kept_steps) == 1 and not isinstance(spec.sampler, Optimiser):
        yield (
            "Only one draw is kept, so predictions will show no uncertainty about the weights: "
            "lower run.thin or run.burn_in."
        )
    if spec.data.augment.enabled:
        yield (
            "The training images are augmented, so the draws follow a likelihood averaged over "
            "those changes, not the exact posterior of the data."
        )


def _check_task(document: object) -> None:
    """Names the missing `task` of a dynamics job, which would else get many other errors."""
    parts = document if isinstance(document, dict) else {}
    if isinstance(model := parts.get("model"), dict) and "layers" in model:
        return
    for section, keys in DYNAMICS_KEYS.items():
        if isinstance(part := parts.get(section), dict) and (found := sorted(keys & part.keys())):
            message = f"Only a dynamics job has {section}.{found[0]}: add `task: dynamics`."
            raise FieldError("task", message)


def _describe(request: JobRequest, describe: Describe) -> DatasetInfo:
    data = request.data
    if "group" not in data.model_fields_set:
        data = data.model_copy(update={"group": True})
    with blaming_field("data.dataset"):
        return describe(data, request.likelihood.target_kind if request.likelihood else "auto")


def _settle_data(data: Data, dataset: DatasetInfo, written: Container[str]) -> Data:
    """`written` holds the keys of `data` that came from the user, and not from a preset."""
    shape = dataset.input_shape
    if data.augment.enabled and len(shape) != 3:
        raise FieldError(
            "data.augment", f"This is for images, and an example here is {list(shape)}."
        )
    if data.augment.enabled and data.augment.shift >= min(shape[1:]):
        raise FieldError(
            "data.augment.shift", f"This would move {list(shape)} out of view: lower it."
        )
    settled: dict[str, object] = {"target": dataset.target, "group": dataset.group or False}
    if "batch_size" not in written:
        settled["batch_size"] = min(data.batch_size, data.split_sizes(dataset)["train"])
    return data.model_copy(update=settled)


def _steps_per_epoch(data: Data, run: RunRequest, dataset: DatasetInfo) -> int:
    """The batches in the training split, after checking that the splits suit the run."""
    sizes = data.split_sizes(dataset)
    if data.batch_size > sizes["train"]:
        message = f"The training split has {sizes['train']} examples: use at most that many."
        raise FieldError("data.batch_size", message)
    if run.evaluate_every and "validation" not in sizes:
        message = "There is no validation split to score: remove this, or set data.validation."
        raise FieldError("run.evaluate_every", message)
    return sizes["train"] // data.batch_size
