"""From the arguments of `bnode.sample` to a spec, its data and a model that is known to run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bnode.data.arrays import Examples, summarise
from bnode.data.splits import Splits
from bnode.models.network.model import Batch
from bnode.models.network.module_model import ModuleModel, fixed_sha256
from bnode.posterior.report.network.draws import Subset
from bnode.spec.dataset import DatasetInfo, Scaling
from bnode.spec.document import merge
from bnode.spec.network.choices.sampling import with_warm_start
from bnode.spec.network.choices.settling import check_evaluation
from bnode.spec.network.model import Likelihood
from bnode.spec.network.module import (
    DEFAULT_SAMPLER,
    DEFAULTS,
    ModuleInfo,
    ModuleRequest,
    ModuleSpec,
)
from bnode.spec.run_length import resolve_run
from bnode.spec.sampling import Ensemble, Laplace
from bnode.spec.section import FieldError, naming_mistakes
from bnode.tasks.module import examples
from bnode.tasks.module.trial import try_module, try_step

TRIED_EXAMPLES = 8
# Only a server can act on these keys of `run`.
SERVER_KEYS = ("priority", "memory_limit_bytes")


def read_request(sections: dict[str, Any], batch_size: int) -> ModuleRequest:
    document = DEFAULTS | sections | {"data": {"dataset": "", "batch_size": batch_size}}
    # Unlike a preset's, these defaults suit a sampler of any type, and any length of run.
    sampler, run = sections.get("sampler", {}), sections.get("run", {})
    if isinstance(sampler, Mapping):
        document["sampler"] = DEFAULT_SAMPLER | dict(sampler)
    if isinstance(run, Mapping) and "epochs" not in run:
        document["run"] = merge(DEFAULTS["run"], dict(run))
    with naming_mistakes(document):
        request = ModuleRequest.model_validate(document)
        for key in request.run.model_fields_set.intersection(SERVER_KEYS):
            raise FieldError(f"run.{key}", "This is for a job on a server: leave it out here.")
        check_evaluation(request.sampler, request.run)
        if isinstance(request.sampler, Laplace | Ensemble):
            message = "This is for a spec's network: here, all chains start from the same weights."
            raise FieldError("sampler.type", message)
    return request


def prepare(
    module: nn.Module, request: ModuleRequest, parts: dict[str, Any], scratch: Path
) -> tuple[ModuleSpec, Splits, ModuleModel]:
    """Reads the data, tries the module on some of it, and fills in the spec's defaults."""
    weight = next(each for each in module.parameters() if each.requires_grad)
    float_type = str(weight.dtype).removeprefix("torch.")
    columns = examples.column_names(parts["data"])
    pairs = {name: examples.read_pairs(it, name, scratch, columns) for name, it in parts.items()}
    inputs, labels = pairs["data"]
    if any(part.shape[1:] != inputs.shape[1:] for part, _ in pairs.values()):
        raise ValueError(f"The validation inputs must be shaped {list(inputs.shape[1:])} too.")
    dtype = float_type if inputs.dtype.kind == "f" else inputs.dtype.name
    name, shape = type(module).__name__, list(inputs.shape[1:])
    info = ModuleInfo(name=name, input_shape=shape, input_dtype=dtype)
    trial = try_module(module, info, torch.tensor(inputs[:TRIED_EXAMPLES], device=weight.device))
    likelihood = request.likelihood or examples.implied_likelihood(labels, trial.outputs)
    trial.check_head(likelihood)
    held_out = {
        name: examples.labelled(
            examples.as_stored(x, float_type, scratch / f"{name}.stored"),
            y,
            likelihood,
            trial.outputs,
        )
        for name, (x, y) in pairs.items()
    }
    splits = _describe(held_out.pop("data"), held_out, likelihood, trial.outputs, columns)

    count = len(labels)
    settled = {
        "batch_size": min(request.data.batch_size, count),
        "scale": "none",
        "validation": 0.0,
    }
    data = request.data.model_copy(update=settled)
    with naming_mistakes(None):
        if request.run.evaluate_every and not held_out:
            raise FieldError("run.evaluate_every", "There is nothing to score: pass validation.")
        written = request.run.model_fields_set
        epoch = count // data.batch_size
        steps = request.run.steps or epoch * (request.run.epochs or 0)
        sampler = with_warm_start(request.sampler, request.run, steps, is_small=False)
        sampler, run = resolve_run(request.run, sampler, epoch, written)
    stored = [*trial.buffers, *(name for name, it in module.named_parameters() if it.requires_grad)]
    found = {"example_values": trial.example_values, "fixed_sha256": fixed_sha256(module, stored)}
    info = info.model_copy(update=found)
    sections: dict[str, Any] = {
        "data": data,
        "prior": request.prior,
        "sampler": sampler,
        "run": run,
    }
    spec = ModuleSpec(name=name[:200], module=info, likelihood=likelihood, **sections)

    described = module, spec, splits.target_scaling, trial.buffers
    traits = replace(
        info.traits, is_random=trial.is_random, custom_places=trial.mode_dependent_places
    )
    tried = Subset.of("train", splits.train, TRIED_EXAMPLES)
    x, y = (torch.tensor(part[:], device=weight.device) for part in (tried.inputs, tried.labels))
    reason = try_step(ModuleModel(*described, traits), Batch(x, y, count))
    return spec, splits, ModuleModel(*described, replace(traits, graph_unsupported_reason=reason))


def _describe(
    train: Examples,
    held_out: dict[str, Examples],
    likelihood: Likelihood,
    outputs: int,
    columns: tuple[str, ...] | None,
) -> Splits:
    """The module sees its inputs unscaled. The targets' deviation is the unit of their noise."""
    shape, classes, noise_unit = train.inputs.shape[1:], tuple(range(max(2, outputs))), None
    if likelihood.type == "gaussian":
        deviation = summarise(train.labels)[0].deviation
        noise_unit = Scaling(mean=(0.0,) * len(deviation), deviation=deviation)
    sizes = {name: len(part.labels) for name, part in ({"train": train} | held_out).items()}
    info = DatasetInfo(
        input_shape=shape,
        classes=None if noise_unit else classes,
        splits=sizes,
        input_names=columns,
    )
    return Splits(
        info, train, held_out, Scaling.none(shape[0]), summarise(train.inputs)[1], noise_unit
    )
