"""From the document that a user sent to a spec that is complete and known to fit its data."""

import math
from collections.abc import Callable, Container
from typing import Any, cast

from pydantic import ValidationError

from bnode.spec.dataset import Data, DatasetInfo, TargetKind
from bnode.spec.job import JobRequest, JobSpec, Model, Run, RunRequest
from bnode.spec.layers import Conv, Dense, Ode, infer_shapes
from bnode.spec.presets import PRESETS, Document
from bnode.spec.section import MAX_STEPS, FieldError, Mistake, SpecError

DEFAULT_DRAWS = 100

Describe = Callable[[Data, TargetKind], DatasetInfo]


def resolve(document: object, describe: Describe) -> JobSpec:
    """Raises a SpecError that names the field. `describe` raises a ValueError for a bad name."""
    try:
        merged = _apply_preset(document)
        request = JobRequest.model_validate(merged)
        dataset = _describe(request.data, describe)
        _check_model(request.model, dataset)
        steps = _total_steps(request.run, _steps_per_epoch(request.data, dataset))
        run = _resolve_run(request.run, steps, written=cast(Document, document).get("run", ()))
    except ValidationError as error:
        raise SpecError.from_validation(error, merged) from None
    except FieldError as error:
        raise SpecError(Mistake(error.key, str(error))) from None
    sections = {key: value for key, value in request if key != "preset"}
    return JobSpec.model_validate(sections | {"run": run})


def merge(defaults: Any, overrides: Any) -> Any:
    """Mappings merge key by key. One of another `type` has other keys, so it replaces instead."""
    if not (isinstance(defaults, dict) and isinstance(overrides, dict)):
        return overrides
    if "type" in defaults and overrides.get("type", defaults["type"]) != defaults["type"]:
        return overrides
    return defaults | {key: merge(defaults.get(key), value) for key, value in overrides.items()}


def _apply_preset(document: object) -> object:
    if not isinstance(document, dict) or (name := document.get("preset")) is None:
        return document
    if not isinstance(name, str) or name not in PRESETS:
        raise FieldError(
            "preset", f"Unknown preset {name!r:.60}: choose from {', '.join(PRESETS)}."
        )
    return merge(PRESETS[name], document)


def _describe(data: Data, describe: Describe) -> DatasetInfo:
    try:
        return describe(data, "auto")
    except FieldError:
        raise
    except ValueError as error:
        raise FieldError("data.dataset", str(error)) from None


def _check_model(model: Model, dataset: DatasetInfo) -> None:
    output = infer_shapes(model.layers, dataset.input_shape, "model.layers")[-1]
    classes = len(dataset.classes or ())
    if output != (classes,):
        raise FieldError(
            f"model.layers[{len(model.layers) - 1}]",
            f"The last layer returns {list(output)}, but the data set has {classes} classes: "
            f"end the model with {{type: dense, units: {classes}}}.",
        )
    if not any(isinstance(layer, Conv | Dense | Ode) for layer in model.layers):
        raise FieldError("model.layers", "No layer has weights to sample: add a dense layer.")


def _steps_per_epoch(data: Data, dataset: DatasetInfo) -> int:
    training = data.split_sizes(dataset)["train"]
    if data.batch_size > training:
        raise FieldError(
            "data.batch_size", f"The training split has {training} examples: use at most that many."
        )
    return training // data.batch_size


def _total_steps(request: RunRequest, steps_per_epoch: int) -> int:
    steps = request.steps or (request.epochs or 0) * steps_per_epoch
    if not steps:
        raise FieldError("run", "Say how long to run: give epochs or steps.")
    if steps > MAX_STEPS:
        raise FieldError("run.epochs", f"This makes more than {MAX_STEPS} steps: use fewer.")
    return steps


def _resolve_run(request: RunRequest, steps: int, written: Container[str]) -> Run:
    """A preset's burn_in and thin give way in a run too short for them. `written` ones do not."""
    burn_in, thin = request.burn_in, request.thin
    needed = thin if thin and "thin" in written else 1
    if burn_in is None or ("burn_in" not in written and burn_in + needed > steps):
        burn_in = steps // 2
    if burn_in >= steps:
        raise FieldError(
            "run.burn_in", f"No draw would be kept: make this less than the run's {steps} steps."
        )
    if thin is None or ("thin" not in written and burn_in + thin > steps):
        thin = math.ceil((steps - burn_in) / DEFAULT_DRAWS)
    if burn_in + thin > steps:
        raise FieldError(
            "run.thin",
            f"No draw would be kept: make this at most the {steps - burn_in} steps after burn-in.",
        )
    return Run.model_validate(dict(request) | {"steps": steps, "burn_in": burn_in, "thin": thin})
