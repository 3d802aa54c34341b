"""From the document that a user sent to a spec that is complete and known to fit its data."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple, cast

from pydantic import ValidationError

from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.job import JobRequest, JobSpec
from bnode.spec.limits import check_document
from bnode.spec.network import estimate
from bnode.spec.network.layers import Dropout
from bnode.spec.network.model_checks import check_model
from bnode.spec.network.out_of_distribution import check_out_of_distribution
from bnode.spec.presets import PRESETS, Document
from bnode.spec.run_length import resolve_run
from bnode.spec.sampling import Optimiser
from bnode.spec.section import FieldError, Mistake, SpecError

Describe = Callable[[Data, TargetKind], DatasetInfo]
"""Raises a ValueError if the data set cannot be used in that way."""

DYNAMICS_KEYS = {
    "model": set(SeriesModel.model_fields),
    "data": SeriesData.model_fields.keys() - Data.model_fields.keys(),
}


class Resolved(NamedTuple):
    spec: JobSpec
    dataset: DatasetInfo

    @property
    def parameter_count(self) -> int:
        return estimate.parameter_count(self.spec, self.dataset)

    @property
    def warnings(self) -> list[str]:
        """What to know before trusting the job's results."""
        warnings = [*self.dataset.notes, *self.spec.sampler.caveats()]
        layers = (placed.layer for placed in self.spec.model.trace(self.dataset.input_shape))
        if any(isinstance(layer, Dropout) and layer.rate for layer in layers):
            warnings.append(
                "Dropout is on while sampling and off in prediction, so the draws follow a noisy "
                "version of the model's likelihood, not its exact posterior."
            )
        if self.spec.data.test and "test" in self.dataset.splits and not self.dataset.group:
            warnings.append("data.test has no effect, as the data set brings its own test split.")
        draws = self.spec.sampler.chains * len(self.spec.kept_steps)
        if draws == 1 and not isinstance(self.spec.sampler, Optimiser):
            warnings.append(
                "Only one draw is kept, so predictions will show no uncertainty about the weights: "
                "lower run.thin or run.burn_in."
            )
        if self.spec.data.augment.enabled:
            warnings.append(
                "The training images are augmented, so the draws follow a likelihood averaged over "
                "those changes, not the exact posterior of the data."
            )
        return warnings


def resolve(document: object, describe: Describe) -> JobSpec:
    return examine(document, describe).spec


def examine(document: object, describe: Describe) -> Resolved:
    """Raises a SpecError that names the field."""
    try:
        check_document(document)
        merged = apply_preset(document)
        _check_task(merged)
        request = JobRequest.model_validate(merged)
        dataset = _describe(request, describe)
        check_out_of_distribution(request.data, dataset, describe)
        written = cast(Document, document)
        data = _settle_data(request.data, dataset, written.get("data", ()))
        request = request.model_copy(update={"data": data})
        settled: dict[str, object] = {"likelihood": check_model(request, dataset)}
        settled["sampler"], settled["run"] = resolve_run(request, dataset, written.get("run", ()))
    except ValidationError as error:
        raise SpecError.from_validation(error, merged) from None
    except FieldError as error:
        raise SpecError(Mistake(error.key, str(error))) from None
    sections = {key: value for key, value in request if key != "preset"}
    return Resolved(JobSpec.model_validate(sections | settled), dataset)


def merge(defaults: Any, overrides: Any) -> Any:
    """Mappings merge key by key. One of another `type` has other keys, so it replaces instead."""
    if not (isinstance(defaults, dict) and isinstance(overrides, dict)):
        return overrides
    if "type" in defaults and overrides.get("type", defaults["type"]) != defaults["type"]:
        return overrides
    return defaults | {key: merge(defaults.get(key), value) for key, value in overrides.items()}


def apply_preset(document: object) -> object:
    if not isinstance(document, dict) or (name := document.get("preset")) is None:
        return document
    if not isinstance(name, str) or name not in PRESETS:
        raise FieldError(
            "preset", f"Unknown preset {name!r:.60}: choose from {', '.join(PRESETS)}."
        )
    return merge(PRESETS[name], document)


def _check_task(document: object) -> None:
    """Held to a network's keys, a dynamics job would get many errors, and none with the cause."""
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
    try:
        return describe(data, request.likelihood.target_kind if request.likelihood else "auto")
    except FieldError:
        raise
    except ValueError as error:
        raise FieldError("data.dataset", str(error)) from None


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
