"""What a dynamics job can be asked to predict."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, ValidationError, field_validator

from bnode.data.dynamics.table import as_label
from bnode.data.dynamics.windows import with_later_inputs
from bnode.data.uploads.roles import no_such
from bnode.spec.dynamics.dataset import Clock, Knots, SeriesInfo, place_doses
from bnode.spec.dynamics.doses import MAX_LISTED, Dose
from bnode.spec.dynamics.job import SeriesJob
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import MAPPING, NUMBER, NumberOrText, Prior, number_or_mapping
from bnode.spec.dynamics.series_checks import can_start_anywhere
from bnode.spec.section import FieldError, Section, SpecError

MAX_TIMES, MAX_OBSERVED = 10_000, 200

Times = Annotated[list[NumberOrText], Field(max_length=MAX_TIMES)]
Share = Annotated[float, Field(gt=0, lt=1)]
Points = Annotated[list[list[float]], Field(min_length=1, max_length=MAX_TIMES)]

# An input passes from a series' own to a later schedule within this share of the time so far.
SWITCHING = 1e-9


class Schedule(Section):
    """An input that changes: its value at each of some rising times."""

    times: Annotated[Times, Field(min_length=1)]
    values: list[float]


class Observed(Section):
    """Measurements of one state or quantity. The times may repeat, and come in any order."""

    times: Annotated[list[NumberOrText], Field(min_length=1, max_length=MAX_OBSERVED)]
    values: list[float]


Input = Annotated[
    Annotated[float, Tag(NUMBER)] | Annotated[Schedule, Tag(MAPPING)],
    Discriminator(number_or_mapping),
]


class ForecastRequest(Section):
    """The body of a request for a forecast."""

    times: Times = Field(default=[])
    """In the table's own units, or as ISO 8601 dates. In any order, from the series' start on."""
    series: NumberOrText | None = None
    """Whose start, initial state, inputs, doses and parameters to take, if the job has several."""
    new: bool = False
    """Whether to draw the parameters that vary from the population, as for a series not yet seen.

    They are, too, if the job has several series and none is named.
    """
    observed: dict[str, Observed] = Field(default={})
    """A new series' first observations, which give its initial state and its own parameters."""
    parameters: dict[str, float] = Field(default={})
    """By name, values that replace those of the draws or of the spec."""
    doses: Annotated[list[Dose], Field(max_length=MAX_LISTED)] | None = None
    """Doses that replace all of the series' own."""
    initial: dict[str, float] = Field(default={})
    """By state, initial values that replace the series' own."""
    inputs: dict[str, Input] = Field(default={})
    """By name, inputs that replace the series' own, from their first time on."""
    quantiles: Annotated[list[Share], Field(max_length=99)] = Field(default=[])
    """Quantiles to give beside the median and the ends of the interval."""
    points: dict[str, Points] = Field(default={})
    """By network: rows of arguments at which to give its outputs."""

    @classmethod
    def read(cls, document: object) -> Self:
        """Validates parsed JSON. Raises a FieldError for the first mistake."""
        try:
            request = cls.model_validate(document)
        except ValidationError as error:
            first = SpecError.from_validation(error, document).mistakes[0]
            raise FieldError(first.field, first.message) from None
        if not (request.times or request.points):
            raise FieldError("times", "A dynamics job predicts at times: list some.")
        return request

    def is_new(self, every: Sequence[SeriesInfo]) -> bool:
        """Whether the forecast is of a new member of the population of `every` series."""
        return self.new or (self.series is None and len(every) > 1)

    def choose_series(self, spec: SeriesJob, every: Sequence[SeriesInfo]) -> tuple[int, SeriesInfo]:
        """The index of the series to forecast, and that series with the inputs and doses asked."""
        _check_known("state", self.initial, spec.model.states, "initial")
        _check_known("input", self.inputs, spec.data.inputs, "inputs")
        _check_known("observed name", self.observed, spec.model.noises, "observed")
        _check_known("network", self.points, spec.model.networks, "points")
        self._check_parameters(spec.model, self.is_new(every))
        index, clock = self._index(spec, every), Clock(spec.data.time_unit)
        series = with_later_inputs(every, index)
        if (start := self._own_start(spec, every)) is not None:
            series = _starting_at(series, start)
        given = {
            name: _knots(each, clock, series.start, f"inputs.{name}")
            for name, each in self.inputs.items()
        }
        _check_changes_are_read(given, spec.model)
        if self.doses is None:
            doses = [_without(given, dose) for dose in series.doses]
        else:
            doses = place_doses(self.doses, list(spec.model.states), clock, series.start, "doses")
        if not (self.observed or self.is_new(list({it.whole_name: it for it in every}.values()))):
            given = {
                name: _after(series.inputs[name], knots, spec.data.inputs[name].interpolation)
                for name, knots in given.items()
            }
        return index, series.model_copy(update={"inputs": series.inputs | given, "doses": doses})

    def _own_start(self, spec: SeriesJob, every: Sequence[SeriesInfo]) -> float | None:
        """The first time of a series that is `observed`, unless it has to start as the job's do.

        Equations' priors may describe the very start, so those keep it for a time in their range.
        """
        model, clock = spec.model, Clock(spec.data.time_unit)
        is_anchored = spec.data.start is not None or self.initial or self.doses
        if not self.observed or is_anchored or any(it.doses for it in every):
            return None
        listed = {f"observed.{name}.times": it.times for name, it in self.observed.items()}
        first = min(
            clock.read(time, key)
            for key, times in (listed | {"times": self.times}).items()
            for time in times
        )
        is_apart = model.networks or spec.data.window or first > max(it.end for it in every)
        return first if is_apart and can_start_anywhere(model) else None

    def _check_parameters(self, model: SeriesModel, is_new: bool) -> None:
        spreads = [f"{name}.spread" for name in model.variations]
        _check_known("parameter", self.parameters, [*model.parameters, *spreads], "parameters")
        for name in self.parameters.keys() & spreads:
            if self.parameters[name] < 0 or not is_new:
                message = "A spread is at least 0, and matters only to a new series: set new too."
                raise FieldError(f"parameters.{name}", message)

    def _index(self, spec: SeriesJob, every: Sequence[SeriesInfo]) -> int:
        names, wholes = [it.name for it in every], [it.whole_name for it in every]
        if self.series is not None:
            if (asked := as_label(self.series)) in names and asked:
                return names.index(asked)
            if spec.data.series is None and len(every) > 1:
                raise no_such("window", asked, names, "series")
            if spec.data.series is None:
                raise FieldError("series", "The job has a single series: leave this out.")
            _check_known("series", [asked], dict.fromkeys(wholes), "series")
            return self._window(spec, every, asked)
        if len(names := list(dict.fromkeys(wholes))) == 1:
            return self._window(spec, every, names[0])
        if self.times and (lacking := self._lacking(spec, every)):
            new = f" For a new one, give {', '.join(lacking):.300}."
            if lacking[0].startswith("initial."):
                new += " Its first observations, as `observed`, can stand for the initial state."
            new = "" if "its start" in lacking else new
            raise FieldError("series", f"Name one of the job's series, such as {names[0]!r}.{new}")
        return 0

    def _window(self, spec: SeriesJob, every: Sequence[SeriesInfo], name: str) -> int:
        """The last of that series' windows that starts by the first time asked for.

        It is the first if the request changes the series, since that holds from its start.
        """
        first, *later = (index for index, each in enumerate(every) if each.whole_name == name)
        if self.initial or self.observed or self.inputs or self.parameters or self.doses:
            return first
        clock = Clock(spec.data.time_unit)
        earliest = min((clock.read(time, "times") for time in self.times), default=-math.inf)
        return max((index for index in later if every[index].start <= earliest), default=first)

    def _lacking(self, spec: SeriesJob, every: Sequence[SeriesInfo]) -> list[str]:
        """What differs between the series, and is not given by this request."""
        first, states = every[0], spec.model.states
        inferred = (name for name, state in states.items() if isinstance(state.initial, Prior))
        unknown = (name for name in inferred if name not in self.initial and not self.observed)
        lacking = [f"initial.{name}" for name in unknown]
        lacking += [f"inputs.{name}" for name in spec.data.inputs if name not in self.inputs]
        lacking += ["doses"] * (self.doses is None and any(it.doses != first.doses for it in every))
        starts = {it.whole_name: it.start for it in reversed(every)}
        is_unsure = len(set(starts.values())) > 1 and self._own_start(spec, every) is None
        return lacking + ["its start"] * is_unsure


class SimulationQuestion(ForecastRequest):
    """The body of a request for a simulation, without its `spec`."""

    draws: Annotated[int, Field(ge=1, le=100_000)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @field_validator("observed")
    @classmethod
    def _refuse(cls, observed: dict[str, Observed]) -> dict[str, Observed]:
        if observed:
            raise FieldError("", "A simulation is of the priors alone: fit a job to these instead.")
        return observed

    def is_new(self, every: Sequence[SeriesInfo]) -> bool:
        return True

    def _lacking(self, spec: SeriesJob, every: Sequence[SeriesInfo]) -> list[str]:
        """Nothing, as the first series will do to show what the priors mean."""
        return []


def _starting_at(series: SeriesInfo, start: float) -> SeriesInfo:
    """As long a series from that time on. Its inputs keep their places on the clock."""
    shift = start - series.start
    inputs = {
        name: Knots(times=[time - shift for time in knots.times], values=knots.values)
        for name, knots in series.inputs.items()
    }
    return series.model_copy(update={"start": start, "end": series.end + shift, "inputs": inputs})


def _without(inputs: Collection[str], dose: Dose) -> Dose:
    """The dose without values of its own for those inputs."""
    kept = {name: value for name, value in dose.inputs.items() if name not in inputs}
    return dose.model_copy(update={"inputs": kept})


def as_document(value: Any) -> Any:
    """Arrays, pandas' objects and dates as JSON would carry them."""
    if isinstance(value, Mapping):
        return {key: as_document(each) for key, each in value.items() if each is not None}
    if getattr(getattr(value, "dtype", None), "kind", "") == "M" and not hasattr(value, "values"):
        value = value.astype("datetime64[us]")  # NumPy's nanoseconds would be listed as integers.
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        return list(map(as_document, value))
    return value.isoformat() if hasattr(value, "isoformat") else value


def _check_known(kind: str, asked: Collection[str], known: Collection[str], key: str) -> None:
    for name in asked:
        if name not in known:
            nothing = FieldError(key, f"The model has no {kind}: leave this out.")
            raise no_such(kind, name, list(known), key) if known else nothing


def _check_changes_are_read(inputs: Mapping[str, Knots], model: SeriesModel) -> None:
    """An `initial` reads an input only at the start, so a later change needs a rate to read it."""
    read = model.names_in(
        *(formula.text for formula in model.formulas() if formula.role != "initial")
    )
    for name, knots in inputs.items():
        later = knots.values[max(0, bisect_right(knots.times, 0) - 1) :]
        if name not in read and (knots.times[0] > 0 or len(set(later)) > 1):
            raise FieldError(
                f"inputs.{name}",
                f"No rate reads {name}, so only its value at the start counts, through an "
                "initial state, and a later change would do nothing. Give one number, or fit a "
                f"model that has {name} in a rate. For a later dose, give doses.",
            )


def _knots(given: float | Schedule, clock: Clock, start: float, key: str) -> Knots:
    if not isinstance(given, Schedule):
        return Knots(times=[0], values=[given])
    times = [clock.read(time, f"{key}.times") - start for time in given.times]
    if len(times) != len(given.values) or any(b <= a for a, b in pairwise(times)):
        raise FieldError(key, "Give rising times, and one value for each.")
    return Knots(times=times, values=given.values)


def _after(own: Knots, given: Knots, interpolation: str) -> Knots:
    """A series' `own` input up to the first of the `given` times, and from there the given one."""
    if (switch := given.times[0] * (1 - SWITCHING)) <= 0:
        return given
    kept = bisect_left(own.times, switch)
    last = (
        own.values[max(0, kept - 1)]
        if interpolation == "previous"
        else float(np.interp(switch, own.times, own.values))
    )
    return Knots(
        times=[*own.times[:kept], switch, *given.times],
        values=[*own.values[:kept], last, *given.values],
    )
