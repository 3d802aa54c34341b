"""From a request that may say little to a whole spec, with a record of each choice."""

from collections.abc import Container
from typing import NamedTuple

from pydantic import BaseModel

from bnode.spec.dataset import Data, DatasetInfo
from bnode.spec.document import Document
from bnode.spec.job import RunRequest
from bnode.spec.network.choices import models, sampling
from bnode.spec.network.choices.pace import Pace
from bnode.spec.network.estimate import traits_of
from bnode.spec.network.job import JobRequest, JobSpec
from bnode.spec.network.layers import Dense, Dropout
from bnode.spec.network.model import Architecture, Likelihood, Prior
from bnode.spec.network.model_checks import check_model
from bnode.spec.network.tuning import EPOCHS_A_SCORING, Gradient
from bnode.spec.run_length import resolve_run
from bnode.spec.sampling import AnySampler, Ensemble, Laplace, Mclmc, Nuts, is_linearised
from bnode.spec.section import FieldError

# Laplace's approximation, and a dense mass, factorise a matrix with a row for each weight.
MAX_MATRIX_WEIGHTS = 8192


class Settled(NamedTuple):
    spec: JobSpec
    choices: dict[str, str]
    pace: Pace


class _SamplerSection(BaseModel):
    sampler: AnySampler


def settle(
    request: JobRequest,
    sampler_keys: Document,
    data: Data,
    dataset: DatasetInfo,
    has_gpu: bool,
    written: Container[str],
) -> Settled:
    """Raises a FieldError, or pydantic's error for the `sampler_keys` that came with no type.

    `written` holds the keys of `run` that came from the user, and not from a preset.
    """
    choices, run = dict[str, str](), request.run
    model, likelihood, prior = _model(request, data, dataset, choices)
    on_gpu = run.device.startswith("cuda") or (has_gpu and run.device == "auto")
    fixed = models.with_fixed_steps(model)
    if (sampler := request.sampler) is None:
        exact = not (
            data.augment.enabled or _dropout(model, dataset) or "step_size" in sampler_keys
        )
        pace = Pace.of(fixed, prior, data, dataset, on_gpu)
        chosen, choices["sampler"] = sampling.choose_sampler(run, pace, exact)
        sampler = _SamplerSection.model_validate({"sampler": chosen | sampler_keys}).sampler
    if isinstance(sampler, Mclmc | Nuts) or is_linearised(sampler):
        models.check_fixed_steps(fixed, dataset, sampler.type)
        if fixed != model:
            model, choices["solver"] = fixed, f"fixed steps, which {sampler.type} needs"
    _check_sampler(sampler, model, likelihood, data, dataset)
    check_evaluation(sampler, run)

    pace = Pace.of(model, prior, data, dataset, on_gpu)
    epoch = pace.examples // data.batch_size
    if not (run.steps or run.epochs):
        sampler, run, choices["run"] = sampling.choose_length(sampler, run, pace)
    elif run.until and not run.max_seconds:
        run = run.model_copy(update={"max_seconds": sampling.time_allowed(run, pace, sampler)})
    steps = run.steps or epoch * (run.epochs or 0)
    sampler = sampling.with_warm_start(sampler, run, steps, is_small=pace.is_compiled)
    sampler = sampling.with_ensemble_rate(sampler, is_small=pace.is_compiled)
    sampler, settled = resolve_run(_watched(sampler, run, steps), sampler, epoch, written)
    if _gains_by_importance(sampler, model, data, dataset, settled.burn_in / epoch):
        data = data.model_copy(update={"importance_sampling": True})
        choices["batches"] = "hard examples come more often, and weigh less"
    parts = {"model": model, "prior": prior, "likelihood": likelihood, "sampler": sampler}
    labels = {"name": request.name, "sweep": request.sweep}
    spec = JobSpec.model_validate(parts | labels | {"data": data, "run": settled})
    return Settled(spec, choices, pace)


def check_evaluation(sampler: AnySampler, run: RunRequest) -> None:
    if run.evaluate_every and isinstance(sampler, Mclmc | Nuts):
        message = f"{sampler.type} scores no single weights: remove this, and watch the report."
        raise FieldError("run.evaluate_every", message)


def _model(
    request: JobRequest, data: Data, dataset: DatasetInfo, choices: dict[str, str]
) -> tuple[Architecture, Likelihood, Prior]:
    """A network that the user wrote has the plain likelihood and prior by default."""
    model, likelihood, prior = request.model, request.likelihood, request.prior
    if model is None:
        if likelihood is None:
            likelihood = models.choose_likelihood(dataset, data.split_sizes(dataset)["train"])
            if likelihood.noise:
                choices["likelihood"] = "a noise that may vary with the input"
        model, choices["model"] = models.choose_model(dataset, likelihood)
        if prior is None and (prior := models.choose_prior(dataset)).type == "hierarchical":
            choices["prior"] = "a scale for each layer, inferred from the data"
    model = models.with_noise_outputs(model, likelihood, dataset)
    return model, check_model(model, likelihood, data, dataset), prior or Prior()


def _gains_by_importance(
    sampler: AnySampler, model: Architecture, data: Data, dataset: DatasetInfo, epochs: float
) -> bool:
    """Whether to choose importance sampling, for a job with so many `epochs` of burn-in."""
    if "importance_sampling" in data.model_fields_set or not (sampler.is_tuned and dataset.classes):
        return False
    traits, examples = traits_of(model, dataset.input_shape), data.split_sizes(dataset)["train"]
    is_plain = traits.plan_gradients(data, examples, tuned=True).kind is Gradient.PLAIN
    return is_plain and not traits.custom_places and epochs >= 2 * EPOCHS_A_SCORING


def _watched(sampler: AnySampler, run: RunRequest, steps: int) -> RunRequest:
    """An ensemble stops early, so it has to see its validation loss."""
    if not isinstance(sampler, Ensemble) or run.evaluate_every:
        return run
    return run.model_copy(update={"evaluate_every": max(1, steps // sampling.EVALUATIONS)})


def _check_sampler(
    sampler: AnySampler,
    model: Architecture,
    likelihood: Likelihood,
    data: Data,
    dataset: DatasetInfo,
) -> None:
    layers = model.trace(dataset.input_shape)
    counts = [placed.layer.parameter_count(placed.input_shape) for placed in layers]
    random = "data.augment" if data.augment.enabled else _dropout(model, dataset)
    if random and isinstance(sampler, Mclmc | Nuts):
        message = f"{sampler.type} needs a density with no randomness: remove this, or use sghmc."
        raise FieldError(random, message)
    if data.importance_sampling and (places := traits_of(model, dataset.input_shape).custom_places):
        message = f"The custom layer at {places[0]} may need batches like the data: remove this."
        raise FieldError("data.importance_sampling", message)
    if isinstance(sampler, Ensemble) and "validation" not in data.split_sizes(dataset):
        raise FieldError("data.validation", "An ensemble stops early on this split: make it 0.1.")
    if isinstance(sampler, Nuts) and sampler.mass == "dense" and sum(counts) > MAX_MATRIX_WEIGHTS:
        message = f"This takes at most {MAX_MATRIX_WEIGHTS:,} weights: use diagonal."
        raise FieldError("sampler.mass", message)
    if not isinstance(sampler, Laplace):
        return
    *_, head = model.without_folded_activation(likelihood)
    if sampler.weights == "last_layer" and not isinstance(head, Dense):
        raise FieldError("sampler.weights", "The last layer has to be dense: add one, or use all.")
    count = sum(counts) if is_linearised(sampler) else next(filter(None, reversed(counts)))
    if count > MAX_MATRIX_WEIGHTS:
        advice = "use last_layer" if is_linearised(sampler) else "narrow the layer before the last"
        message = f"These are {count:,}, and laplace takes {MAX_MATRIX_WEIGHTS:,}: {advice}."
        raise FieldError("sampler.weights", message)


def _dropout(model: Architecture, dataset: DatasetInfo) -> str | None:
    """The place of the first dropout layer, if there is one."""
    layers = model.trace(dataset.input_shape)
    return next(
        (it.place for it in layers if isinstance(it.layer, Dropout) and it.layer.rate), None
    )
