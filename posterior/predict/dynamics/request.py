"""What a dynamics job can be asked to predict."""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag, ValidationError

from bnode.data.dynamics.table import as_label
from bnode.data.uploads.roles import no_such
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.spec.dynamics.dataset import Clock, Knots, NumberOrText, SeriesInfo
from bnode.spec.dynamics.expression import Name, parse, walk
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import MAPPING, NUMBER, number_or_mapping
from bnode.spec.section import FieldError, Section, SpecError

MAX_TIMES = 10_000

Times = Annotated[list[NumberOrText], Field(max_length=MAX_TIMES)]
Share = Annotated[float, Field(gt=0, lt=1)]
Points = Annotated[list[list[float]], Field(min_length=1, max_length=MAX_TIMES)]


class Schedule(Section):
    """An input that changes: its value at each of some rising times."""

    times: Annotated[Times, Field(min_length=1)]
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
    """Whose start, initial state and inputs to take, if the job has several."""
    initial: dict[str, float] = Field(default={})
    """By state, initial values that replace the series' own."""
    inputs: dict[str, Input] = Field(default={})
    """By name, inputs that replace the series' own."""
    quantiles: Annotated[list[Share], Field(max_length=99)] = Field(default=[])
    """Quantiles to give beside the median and the ends of the interval."""
    points: dict[str, Points] = Field(default={})
    """By network: rows of arguments at which to give its outputs."""

    @classmethod
    def read(cls, document: object) -> "ForecastRequest":
        """Validates parsed JSON. Raises a FieldError for the first mistake."""
        try:
            request = cls.model_validate(document)
        except ValidationError as error:
            first = SpecError.from_validation(error, document).mistakes[0]
            raise FieldError(first.field, first.message) from None
        if not (request.times or request.points):
            raise FieldError("times", "A dynamics job predicts at times: list some.")
        return request

    def choose_series(self, spec: SeriesSpec, manifest: SeriesManifest) -> tuple[int, SeriesInfo]:
        """The index of the series to forecast, and that series with the requested inputs."""
        _check_known("state", self.initial, spec.model.states, "initial")
        _check_known("input", self.inputs, spec.data.inputs, "inputs")
        _check_known("network", self.points, spec.model.networks, "points")
        index, clock = self._index(spec, manifest), Clock(spec.data.time_unit)
        series = manifest.series[index]
        given = {
            name: _knots(each, clock, series.start, f"inputs.{name}")
            for name, each in self.inputs.items()
        }
        _check_changes_are_read(given, spec.model)
        return index, series.model_copy(update={"inputs": series.inputs | given})

    def _index(self, spec: SeriesSpec, manifest: SeriesManifest) -> int:
        names = [series.name for series in manifest.series]
        if self.series is not None:
            if spec.data.series is None:
                raise FieldError("series", "The job has a single series: leave this out.")
            _check_known("series", [as_label(self.series)], names, "series")
            return names.index(as_label(self.series))
        inferred = {name for name in spec.model.states if f"{name}.initial" in manifest.parameters}
        lacking = inferred - self.initial.keys() or spec.data.inputs.keys() - self.inputs.keys()
        starts = {series.start for series in manifest.series}
        if self.times and len(names) > 1 and (lacking or len(starts) > 1):
            new = "" if len(starts) > 1 else " For a new one, give every initial state and input."
            raise FieldError("series", f"Name one of the job's series, such as {names[0]!r}.{new}")
        return 0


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
    nodes = {node for state in model.states.values() for node in walk(parse(state.rate))}
    for name, knots in inputs.items():
        later = knots.values[max(0, bisect_right(knots.times, 0) - 1) :]
        if Name(name) not in nodes and (knots.times[0] > 0 or len(set(later)) > 1):
            raise FieldError(
                f"inputs.{name}",
                f"No rate reads {name}, so only its value at the start counts, through an "
                "initial state, and a later change would do nothing. Give one number, or fit a "
                f"model that has {name} in a rate.",
            )


def _knots(given: float | Schedule, clock: Clock, start: float, key: str) -> Knots:
    if not isinstance(given, Schedule):
        return Knots(times=[0], values=[given])
    times = [clock.read(time, f"{key}.times") - start for time in given.times]
    if len(times) != len(given.values) or any(b <= a for a, b in pairwise(times)):
        raise FieldError(key, "Give rising times, and one value for each.")
    return Knots(times=times, values=given.values)
