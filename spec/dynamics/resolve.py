"""From a dynamics job's document to a spec that is complete and known to fit its data."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import TypeVar, cast

from bnode.spec.document import Document, merge
from bnode.spec.dynamics.checks import check_names
from bnode.spec.dynamics.dataset import SeriesData, SeriesSummary
from bnode.spec.dynamics.defaults import (
    neural_ode,
    relative_tolerance,
    settle_variables,
    settle_variations,
    step_budget,
)
from bnode.spec.dynamics.doses import count_doses
from bnode.spec.dynamics.job import SeriesRequest, SeriesSampler, SeriesSpec
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.scaling import scale_networks
from bnode.spec.dynamics.series_checks import check_doses, check_start
from bnode.spec.job import ResolvedJob, Run, RunRequest
from bnode.spec.presets import apply_preset
from bnode.spec.run_length import settle_run
from bnode.spec.sampling import Nuts
from bnode.spec.section import FieldError, Section, blaming_field, naming_mistakes, parse_as
from bnode.spec.timeline import Timeline

Describe = Callable[[SeriesData, SeriesModel], SeriesSummary]
"""Summarises a table, given its roles and the model as written. Raises a ValueError on a misfit."""
AnySection = TypeVar("AnySection", bound=Section)

MAX_PARAMETERS = 2_000_000
# Up to these many parameters, NUTS is the default, its mass is dense, and its mass may be dense.
SMALL_MODEL, FEW_PARAMETERS, MAX_DENSE = 2000, 30, 2000
NUTS_STEPS, STOCHASTIC_STEPS = 2000, 20_000
# Among a network's weights nearly every tree grows to its limit, and a coarser solve loses nothing.
NETWORK_STEPS, NETWORK_DEPTH, NETWORK_RTOL = 1000, 8, 1e-4
# With larger steps, a population's would often have to be refined.
POPULATION_ACCEPTANCE = 0.87
# A pilot run comes before a population's burn-in, which then needs only one of so many parts.
POPULATION_BURN_IN_PARTS = 4
MIN_ADAPTATION_STEPS = 100
# A small model keeps this many times the usual draws, which is enough for the strictest verdict.
SMALL_MODEL_DRAWS_FACTOR = 10


@dataclass(frozen=True, kw_only=True)
class ResolvedSeries(ResolvedJob[SeriesSpec]):
    """A resolved dynamics job."""

    dataset: SeriesSummary


def examine_series(document: object, describe: Describe) -> ResolvedSeries:
    """Fills in a submitted document's defaults, and checks it against its table.

    Raises a SpecError that names the field.
    """
    merged = apply_preset(document)
    with naming_mistakes(merged):
        untyped = _untyped_sampler(merged)
        typed = merged if untyped is None else merge(merged, {"sampler": None})
        request = SeriesRequest.model_validate(typed)
        with blaming_field("data.dataset"):
            info = describe(request.data, request.model)
        model = settle_model(request.model, info)
        if not (parameters := model.parameter_count(len(info.series))):
            raise FieldError("model", "Nothing is left to infer: give a parameter a prior.")
        if request.sampler is None:
            # NUTS moves a population's series apart from each other, however many they are.
            coupled = parameters - len(info.series) * len(model.variations)
            usual = _usual_sampler(request, coupled, untyped or {})
            request = parse_as(SeriesRequest, merge(merged, {"sampler": usual}))
        sampler = _settle_sampler(request, model, info)
        run = _settle_run(request.run, sampler, model, cast(Document, document).get("run", ()))
    if not request.run.thin and parameters <= SMALL_MODEL:
        run = run.model_copy(update={"thin": math.ceil(run.thin / SMALL_MODEL_DRAWS_FACTOR)})
    warnings = [*info.notes, *sampler.caveats()]
    if isinstance(sampler, Nuts) and run.burn_in < MIN_ADAPTATION_STEPS:
        warnings.append(
            f"NUTS tunes itself during burn-in, and {run.burn_in} steps are too few "
            f"for that: raise run.burn_in to {MIN_ADAPTATION_STEPS} or more."
        )
    return ResolvedSeries(
        spec=SeriesSpec(
            name=request.name,
            task="dynamics",
            data=info.data,
            model=model,
            sampler=sampler,
            run=run,
        ),
        dataset=info,
        parameter_count=parameters,
        warnings=warnings,
        dataset_sha256=info.sha256,
    )


def settle_model(model: SeriesModel, info: SeriesSummary) -> SeriesModel:
    """Checks a model against its data, and fills in its defaults. Raises a FieldError."""
    model = model if model.states else neural_ode(model, info.data)
    check_names(model, info.data)
    model = scale_networks(settle_variables(settle_variations(model), info), info)
    count = model.parameter_count(len(info.series))
    if count > MAX_PARAMETERS:
        message = f"There are {count:,} parameters, and may be {MAX_PARAMETERS:,}: narrow these."
        raise FieldError("model.networks", message)
    check_start(model, info)
    check_doses(model, info.series, "data.doses")
    doses = max(count_doses(series.doses, series.span) for series in info.series)
    rtol = relative_tolerance(NETWORK_RTOL if model.networks else model.solver.rtol, info)
    solver = _by_default(
        model.solver, rtol=rtol, max_steps=step_budget(model, info.most_times, doses)
    )
    return model.model_copy(update={"solver": solver})


def _by_default(section: AnySection, **defaults: object) -> AnySection:
    """The section with these values for the keys that its document left out."""
    unset = defaults.keys() - section.model_fields_set
    return section.model_copy(update={key: defaults[key] for key in unset})


def _untyped_sampler(document: object) -> Document | None:
    """The `sampler` section, if it has no `type`. The model's size then chooses the type."""
    sampler = document.get("sampler") if isinstance(document, dict) else None
    return sampler if isinstance(sampler, dict) and "type" not in sampler else None


def _usual_sampler(request: SeriesRequest, parameters: int, written: Document) -> Document:
    if parameters > SMALL_MODEL or request.data.batch_size:
        return {"type": "sghmc", "chains": 4} | written
    if "step_size" in written:
        message = "NUTS, the default, finds its own: remove this, or set sampler.type, as to sghmc."
        raise FieldError("sampler.step_size", message)
    return {"type": "nuts"} | written


def _settle_sampler(
    request: SeriesRequest, model: SeriesModel, info: SeriesSummary
) -> SeriesSampler:
    parameters = model.parameter_count(len(info.series))
    sampler, batch_size = request.sampler, request.data.batch_size
    assert sampler is not None
    if batch_size and batch_size > len(info.series):
        message = f"A batch is of whole series, and there are {len(info.series)}: lower this."
        raise FieldError("data.batch_size", message)
    if not isinstance(sampler, Nuts):
        if sampler.warm_start:
            message = "A dynamics job always has a warm start of its own: remove this."
            raise FieldError("sampler.warm_start", message)
        return sampler
    if batch_size:
        raise FieldError("data.batch_size", "NUTS needs all the data: remove this, or use sghmc.")
    if sampler.mass == "dense" and parameters > MAX_DENSE:
        message = f"This is for up to {MAX_DENSE:,} parameters, not {parameters:,}: use diagonal."
        raise FieldError("sampler.mass", message)
    if model.networks:
        sampler = _by_default(sampler, max_depth=NETWORK_DEPTH)
    if model.variations:
        return _by_default(sampler, target_acceptance=POPULATION_ACCEPTANCE)
    mass = "dense" if parameters <= FEW_PARAMETERS else "diagonal"
    return sampler.model_copy(update={"mass": mass}) if sampler.mass == "auto" else sampler


def _settle_run(
    run: RunRequest, sampler: SeriesSampler, model: SeriesModel, written: Container[str]
) -> Run:
    if run.epochs:
        raise FieldError("run.epochs", "A dynamics job counts steps: give run.steps instead.")
    if run.evaluate_every:
        message = "A dynamics job is scored in its report, also while it runs: remove this."
        raise FieldError("run.evaluate_every", message)
    if run.device not in ("auto", "cpu"):
        raise FieldError("run.device", "Systems this small run on the CPU: use auto or cpu.")
    exact = isinstance(sampler, Nuts)
    thin = run.thin or (1 if exact else None)
    usual = (NETWORK_STEPS if model.networks else NUTS_STEPS) if exact else STOCHASTIC_STEPS
    if exact and model.variations and not run.steps and run.burn_in is None:
        run = run.model_copy(update={"burn_in": usual // POPULATION_BURN_IN_PARTS})
    timeline = Timeline(sampler, run.steps or max(usual, 2 * (run.burn_in or 0)))
    return settle_run(run.model_copy(update={"device": "cpu", "thin": thin}), timeline, written)
