"""Resolves a dynamics spec for a simulation, which needs no sampler and may have no table."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from bnode.spec.document import Document
from bnode.spec.dynamics.dataset import (
    Clock,
    Input,
    Knots,
    SeriesData,
    SeriesInfo,
    SeriesSummary,
    place_doses,
)
from bnode.spec.dynamics.defaults import settle_noise
from bnode.spec.dynamics.doses import Dose
from bnode.spec.dynamics.expression import TIME
from bnode.spec.dynamics.job import SeriesJob
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.noise import Noise
from bnode.spec.dynamics.resolve import Describe, settle_model
from bnode.spec.presets import apply_preset
from bnode.spec.section import FieldError, blaming_field, naming_mistakes

NO_TABLE = ""
# With no table to show how much happens, a solve gets the steps of a series of so many times.
USUAL_TIMES = 100


class Simulation(NamedTuple):
    spec: SeriesJob
    series: list[SeriesInfo]
    warnings: list[str]


class Scenario(NamedTuple):
    """What a request for a simulation says of its series, for want of a table."""

    times: Sequence[float | str]
    inputs: dict[str, float]
    """A usual value of each."""
    initial: Collection[str]
    """The states whose initial values it gives."""
    doses: Sequence[Dose] | None


def resolve_simulation(document: object, describe: Describe, scenario: Scenario) -> Simulation:
    """Checks a spec, and fills in its model's defaults. Raises a SpecError that names the field."""
    merged = apply_preset(document)
    with naming_mistakes(merged):
        job = SeriesJob.model_validate(_with_data(merged))
        if job.data.dataset == NO_TABLE:
            return _without_table(job, scenario)
        with blaming_field("data.dataset"):
            info = describe(job.data, job.model)
        settled = {"data": info.data, "model": settle_model(job.model, info)}
        return Simulation(job.model_copy(update=settled), info.series, list(info.notes))


def _with_data(document: object) -> object:
    """The document without the sections that only a fit reads, and with a `data` section."""
    if not isinstance(document, dict):
        return document
    kept: Document = {
        key: it for key, it in document.items() if key not in ("preset", "sampler", "run")
    }
    data = kept.get("data") or {}
    return kept | {"data": {"dataset": NO_TABLE} | data if isinstance(data, dict) else data}


def _without_table(job: SeriesJob, scenario: Scenario) -> Simulation:
    if not job.model.states:
        raise FieldError("model.states", "With no data.dataset, the states have to be given.")
    if job.data.doses == "table" and scenario.doses is None:
        raise FieldError("data.doses", "There is no table: list the doses, here or in the request.")
    for name in job.data.inputs.keys() - scenario.inputs.keys():
        raise FieldError(
            f"data.inputs.{name}", "With no table, the request has to give this input."
        )
    inputs = {name: job.data.inputs.get(name, Input(column=name)) for name in scenario.inputs}
    data = SeriesData(dataset=NO_TABLE, time="time", time_unit=job.data.time_unit, inputs=inputs)
    info = _summary(job, data, scenario)
    states = {
        name: state.model_copy(update={"initial": 0.0})
        if state.initial is None and name in scenario.initial
        else state
        for name, state in job.model.states.items()
    }
    noises = {  # A correlation changes no band, and the prior of its time comes from data.
        name: settle_noise(noise.model_copy(update={"correlated": None}), 1.0)
        for name, noise in job.model.noises.items()
    }
    unsized = [name for name, it in job.model.noises.items() if it.has_units and it.scale is None]
    bare = _with_noises(job.model.model_copy(update={"states": states}), {})
    model = _with_noises(
        settle_model(bare, info), {n: it for n, it in noises.items() if n not in unsized}
    )
    warnings = [
        f"No observation of {name} is simulated: with no data, its noise needs a scale."
        for name in unsized
    ]
    return Simulation(job.model_copy(update={"data": data, "model": model}), info.series, warnings)


def _summary(job: SeriesJob, data: SeriesData, scenario: Scenario) -> SeriesSummary:
    """That of one series with no observations. It starts at 0, or with dates at the first time."""
    clock, given = Clock(data.time_unit), job.data
    times = [clock.read(time, "times") for time in scenario.times] or [0.0]
    start = min(times) if data.time_unit else min(0.0, *times)
    start = start if given.start is None else clock.read(given.start, "data.start")
    listed = given.doses if isinstance(given.doses, list) else []
    doses, key = (listed, "data.doses") if scenario.doses is None else (scenario.doses, "doses")
    series = SeriesInfo(
        name="",
        start=start,
        end=max(start, *times),
        inputs={name: Knots(times=[0], values=[it]) for name, it in scenario.inputs.items()},
        doses=place_doses(doses, list(job.model.states), clock, start, key),
    )
    return SeriesSummary(
        data=data,
        series=[series],
        magnitudes={},
        extremes={},
        at_start={},
        most_times=USUAL_TIMES,
        sample=[{TIME: time} | scenario.inputs for time in (0.0, series.span)],
        splits={},
        sha256=None,
        notes=(),
    )


def _with_noises(model: SeriesModel, noises: Mapping[str, Noise]) -> SeriesModel:
    changed = {
        section: {
            name: variable.model_copy(update={"noise": noises.get(name)})
            for name, variable in getattr(model, section).items()
        }
        for section in ("states", "quantities")
    }
    return model.model_copy(update=changed)
