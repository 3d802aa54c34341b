"""From a dynamics job's document to a spec that is complete and known to fit its data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from bnode.spec.document import Document, merge
from bnode.spec.dynamics.checks import check_names
from bnode.spec.dynamics.dataset import SeriesData, SeriesSummary
from bnode.spec.dynamics.defaults import (
    relative_tolerance,
    settle_variables,
    settle_variations,
    step_budget,
)
from bnode.spec.dynamics.doses import count_doses
from bnode.spec.dynamics.job import SeriesRequest, SeriesSpec
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.neural_ode import neural_ode
from bnode.spec.dynamics.sampling import sampling_warnings, settle_sampling, usual_sampler
from bnode.spec.dynamics.scaling import scale_networks
from bnode.spec.dynamics.series_checks import check_doses, check_start, check_windows
from bnode.spec.job import ResolvedJob
from bnode.spec.presets import apply_preset
from bnode.spec.section import FieldError, blaming_field, by_default, naming_mistakes, parse_as

Describe = Callable[[SeriesData, SeriesModel], SeriesSummary]
"""Summarises a table, given its roles and the model as written. Raises a ValueError on a misfit."""

MAX_PARAMETERS = 2_000_000
# Among a network's weights, a coarser solve loses nothing.
NETWORK_RTOL = 1e-4


@dataclass(frozen=True, kw_only=True)
class ResolvedSeries(ResolvedJob[SeriesSpec]):
    """A resolved dynamics job."""

    dataset: SeriesSummary


def examine_series(document: object, describe: Describe, has_gpu: bool = False) -> ResolvedSeries:
    """Fills in a submitted document's defaults, and checks it against its table.

    Raises a SpecError that names the field.
    """
    merged = apply_preset(document)
    with naming_mistakes(merged, SeriesRequest):
        untyped = _untyped_sampler(merged)
        typed = merged if untyped is None else merge(merged, {"sampler": None})
        request = SeriesRequest.model_validate(typed)
        with blaming_field("data.dataset"):
            info = describe(request.data, request.model)
        model = settle_model(request.model, info)
        if not (parameters := model.parameter_count(len(info.series))):
            raise FieldError("model", "Nothing is left to infer: give a parameter a prior.")
        if request.sampler is None:
            usual = usual_sampler(request, model, len(info.series), untyped or {})
            request = parse_as(SeriesRequest, merge(merged, {"sampler": usual}))
        written = cast(Document, document).get("run", ())
        sampler, run = settle_sampling(request, model, info, written, has_gpu)
    slowness = sampling_warnings(sampler, run, model, info, has_gpu)
    warnings = [*info.notes, *sampler.caveats(), *slowness]
    return ResolvedSeries(
        spec=SeriesSpec(
            name=request.name,
            sweep=request.sweep,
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
    if model.states and model.hidden_states:
        message = "This is for a model with no states: list the hidden ones among them instead."
        raise FieldError("model.hidden_states", message)
    model = model if model.states else neural_ode(model, info)
    check_names(model, info.data)
    model = scale_networks(settle_variables(settle_variations(model), info), info)
    count = model.parameter_count(len(info.series))
    if count > MAX_PARAMETERS:
        message = f"There are {count:,} parameters, and may be {MAX_PARAMETERS:,}: narrow these."
        raise FieldError("model.networks", message)
    if info.data.window:
        check_windows(model)
    check_start(model, info)
    check_doses(model, info.series, "data.doses")
    doses = max(count_doses(series.doses, series.span) for series in info.series)
    rtol = relative_tolerance(NETWORK_RTOL if model.networks else model.solver.rtol, info)
    solver = by_default(
        model.solver, rtol=rtol, max_steps=step_budget(model, info.most_times, doses)
    )
    return model.model_copy(update={"solver": solver})


def _untyped_sampler(document: object) -> Document | None:
    """The `sampler` section, if it has no `type`. The model then chooses the type."""
    sampler = document.get("sampler") if isinstance(document, dict) else None
    return sampler if isinstance(sampler, dict) and "type" not in sampler else None
