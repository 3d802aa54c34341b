"""The `data` section of a dynamics job, and what its spec needs to know of the table's cells."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from bnode.spec.dataset import Share
from bnode.spec.dynamics.doses import MAX_LISTED, Dose, SeriesDose
from bnode.spec.dynamics.expression import NAME, RESERVED
from bnode.spec.dynamics.priors import (
    LIST,
    MAPPING,
    NUMBER,
    TEXT,
    NumberOrText,
    number_or_mapping,
    number_or_text,
)
from bnode.spec.section import Count, FieldError, Positive, Section, did_you_mean

TimeUnit = Literal["seconds", "minutes", "hours", "days", "weeks"]
SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_BLOCKS = 500
_TEXT_OR_LIST = Discriminator(lambda value: TEXT if isinstance(value, str) else LIST)
Columns = Annotated[
    Annotated[str, Tag(TEXT)] | Annotated[list[str], Field(min_length=1, max_length=8), Tag(LIST)],
    _TEXT_OR_LIST,
]
TimeStep = Annotated[
    Annotated[Positive, Tag(NUMBER)] | Annotated[str, Tag(TEXT)], Discriminator(number_or_text)
]
Renaming = Annotated[dict[str, str], Field(min_length=1)]
Doses = Annotated[
    Annotated[Literal["table"], Tag(TEXT)]
    | Annotated[list[SeriesDose], Field(max_length=MAX_LISTED), Tag(LIST)],
    _TEXT_OR_LIST,
]


class Input(Section):
    """A measured forcing, or a constant of each series."""

    column: str
    interpolation: Literal["linear", "previous", "cubic"] = "linear"
    """`previous` keeps each value until the next, as for a switch or a rate of dosing.

    `cubic` follows a spline, as for a smooth signal that moves far between its samples.
    """
    equals: str | None = None
    """For a column of texts: the input is 1 where the cell is this text, and otherwise 0."""


class HeldOut(Section):
    """Which observations are left out of the fit, to be scored."""

    after: NumberOrText | None = None
    """The last time that is fitted."""
    series: list[NumberOrText] = Field(default=[])
    """Whole series to hold out. Only the observations in their `initial_window` are fitted."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.after is None and not self.series:
            raise FieldError("", "Say what to hold out: give after, series, or both.")
        return self


class SeriesData(Section):
    """The roles of a table's columns."""

    dataset: str
    where: Annotated[str, Field(max_length=5000)] | None = None
    """A condition on a row's cells, as in `TIME > 0 or AMT > 0`. Other rows are left out."""
    time: str | None = None
    """The column of times. By default the one of dates, or the one with a usual name.

    With `time_step` or `times`, this names the column that they make.
    """
    time_step: TimeStep | None = None
    """For a table with no times: that between a series' rows, or the column that holds it."""
    times: Annotated[dict[str, str], Field(max_length=MAX_BLOCKS)] = Field(default={})
    """By column of measurements, its own column of times."""
    records: Annotated[dict[str, Renaming], Field(max_length=MAX_BLOCKS)] = Field(default={})
    """For series that stand side by side: by series, its own column for each name."""
    time_unit: TimeUnit | None = None
    """For dates: what `t` counts, and rates are per. By default days."""
    start: NumberOrText | None = None
    """The time of the initial state. By default each series' first."""
    series: Columns | None = None
    """The column or columns that tell series apart. Null says that all rows are one series."""
    variable: str | None = None
    """For a long table: the column that says what each row measures."""
    value: str | None = None
    """For a long table: the column of measurements. By default the only one left."""
    observe: dict[str, str] = Field(default={})
    """The column of each observed state or quantity. By default that of its name, or else all."""
    censored: dict[str, str] = Field(default={})
    """By what is observed, a column whose 1 makes the value an upper limit, and -1 a lower one."""
    inputs: dict[str, Input] = Field(default={})
    """Measured forcings, and constants of each series."""
    doses: Doses | None = None
    """A list, or `table` for those of a dosing record. That is the default for such a record."""
    validation: Annotated[
        Annotated[Share, Tag(NUMBER)] | Annotated[HeldOut, Tag(MAPPING)],
        Discriminator(number_or_mapping),
    ] = 0.0
    """A share holds out that much of the end of each series' time span."""
    initial_window: Count | None = None
    """How many of a held-out series' first times fix its state. They are fitted, and not scored."""
    window: Annotated[int, Field(ge=2)] | None = None
    """Cuts each series into windows of at most so many times, each with its own initial state.

    The default neural ODE chooses one for a long series, unless this is null.
    """
    batch_size: Count | None = None
    """The series that a stochastic-gradient step looks at. By default all."""

    @field_validator("observe", "inputs", mode="before")
    @classmethod
    def _name_after_columns(cls, columns: Any) -> Any:
        if isinstance(columns, list) and all(isinstance(column, str) for column in columns):
            return named_after(columns)
        if isinstance(columns, dict):  # The variables of a long table may be numbered.
            return {name: str(it) if type(it) is int else it for name, it in columns.items()}
        return columns

    @model_validator(mode="before")
    @classmethod
    def _spell_out_inputs(cls, values: Any) -> Any:
        inputs = values.get("inputs") if isinstance(values, dict) else None
        if not isinstance(inputs := cls._name_after_columns(inputs), dict):
            return values
        spelt = {name: {"column": it} if isinstance(it, str) else it for name, it in inputs.items()}
        return values | {"inputs": spelt}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.times and self.time_step:
            raise FieldError("time_step", "data.times says when each row is: remove one of them.")
        if self.initial_window and not getattr(self.validation, "series", None):
            message = "This is for series that are held out whole: name some in data.validation."
            raise FieldError("initial_window", message)
        for name, own in self.records.items():
            if own.keys() != (usual := next(iter(self.records.values())).keys()):
                message = f"Give it the same names as the first record: {', '.join(usual):.200}."
                raise FieldError(f"records.{name}", message)
        return self

    @property
    def series_columns(self) -> list[str]:
        return [self.series] if isinstance(self.series, str) else self.series or []


def name_for(column: str) -> str:
    """The name nearest to a column's that an expression can spell."""
    name = re.sub(r"\W+", "_", column).strip("_")[:50]
    return name if NAME.fullmatch(name) and name not in RESERVED else f"_{name}"


def named_after(columns: list[str]) -> dict[str, str]:
    """Maps a name for each column to that column. Raises a FieldError if two would clash."""
    names = list(map(name_for, columns))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        message = f"Two columns would be called {twice[0]!r}: name each, as in {{x: COLUMN}}."
        raise FieldError("", message)
    return dict(zip(names, columns, strict=True))


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Knots(_Record):
    """An input's measurements, at rising times since its series' start."""

    times: list[float]
    values: list[float]


class SeriesInfo(_Record):
    """One series, apart from its observations. Its times are numbers, as `Clock` reads them."""

    name: str
    """Empty if the table has no column of series."""
    start: float
    end: float
    """The time of its last observation, whether fitted or held out."""
    inputs: dict[str, Knots]
    doses: list[Dose] = []
    """In order of time, which counts from `start`. Each names its state."""
    record: str | None = None
    """If it is a window of a longer series, that one's name."""

    @property
    def whole_name(self) -> str:
        """The name of the series in the table that it is, or is a part of."""
        return self.name if self.record is None else self.record

    @property
    def span(self) -> float:
        return self.end - self.start


class Magnitudes(_Record):
    """The usual sizes of the fitted observations of one state or quantity."""

    deviation: float
    slow_slope: float
    """How fast the means of long runs of them change."""
    quick_slope: float
    """How fast they swing within those runs, or 0 if they do not."""
    mean: float
    least: float
    interval: float
    """The median time from one observation to the next."""
    times: int
    """The number of different times in the series that has the most."""
    first_mean: float
    first_deviation: float
    """With `first_mean`, the spread of the series' first observations."""

    @property
    def slope(self) -> float:
        """How fast the observations usually change."""
        return max(self.slow_slope, self.quick_slope)

    @property
    def pace(self) -> float:
        """By how many of their deviations the observations usually move in a unit of time."""
        return self.slope / self.deviation


class Extremes(_Record):
    """What a kind of noise may be unable to explain: observations, and where they are."""

    least: float
    least_place: str
    fraction: str | None
    """An observation that is not a whole number, in words, if there is one."""
    censored: bool


class SeriesSummary(_Record):
    """All that resolving a dynamics job needs to know of its table."""

    data: SeriesData
    """The job's `data` section, with every column's role filled in."""
    series: list[SeriesInfo]
    magnitudes: dict[str, Magnitudes]
    extremes: dict[str, Extremes]
    at_start: dict[str, dict[int, float]]
    """The greatest observation at t = 0, by state and then by the index of the series."""
    most_times: int
    """The number of different times in the series that has the most."""
    sample: list[dict[str, float]]
    """`t`, the inputs and all that is observed, at some of the fitted times."""
    splits: dict[str, int]
    """The observations in `train`, and in `validation` if some are held out."""
    sha256: str | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Clock:
    """Converts between times as users write them, which may be dates, and numbers."""

    unit: TimeUnit | None
    """The unit in which dates are counted from 1970, in UTC. None if the times are numbers."""

    def read(self, time: float | str, key: str) -> float:
        """A time as a number. Raises a FieldError at `key` if it is of the wrong kind."""
        if self.unit is None:
            if isinstance(time, str):
                raise FieldError(key, f"The table's times are numbers, unlike {time!r:.60}.")
            return float(time)
        try:
            moment = datetime.fromisoformat(time if isinstance(time, str) else "")
        except ValueError:
            message = f"The table's times are dates: write {time!r:.60} like '2024-03-31T12:00'."
            raise FieldError(key, message) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS[self.unit]

    def write(self, time: float) -> float | str:
        """A time as JSON holds it: a number, or an ISO 8601 date."""
        if self.unit is None:
            return float(time)
        moment = EPOCH + timedelta(milliseconds=round(1000 * time * SECONDS[self.unit]))
        return moment.isoformat().removesuffix("+00:00").removesuffix("T00:00:00")

    def show(self, time: float) -> str:
        """A time as a message shows it."""
        return written if isinstance(written := self.write(time), str) else f"{written:.10g}"


def place_doses(
    doses: Sequence[Dose], states: Sequence[str], clock: Clock, start: float, key: str
) -> list[Dose]:
    """Listed doses as those of a series that begins at `start`. Raises a FieldError under `key`."""
    placed = []
    for dose in doses:
        time = start if dose.time is None else clock.read(dose.time, key)
        if time < start:
            raise FieldError(
                key,
                f"A dose at {clock.show(time)} comes before the series starts, at "
                f"{clock.show(start)}: give it later, or fit with an earlier data.start.",
            )
        if (state := dose.state or states[0]) not in states:
            raise FieldError(key, f"There is no state {state!r:.60}.{did_you_mean(state, states)}")
        reset = dose.steady_state if dose.reset is None else dose.reset
        settled = {"time": time - start, "state": state, "reset": reset}
        placed.append(Dose.model_validate(dose.model_dump(exclude={"series"}) | settled))
    return sorted(placed, key=lambda dose: dose.elapsed)


def describe_start(data: SeriesData, series: Sequence[SeriesInfo]) -> str:
    """The time of the initial state, and why, in words that follow "at" in a sentence."""
    starts, clock = sorted({each.start for each in series}), Clock(data.time_unit)
    when = f"{data.time} = {clock.show(starts[0])}"
    if any(each.record is not None for each in series):
        return f"{when} to {clock.show(starts[-1])}, each window's first time (see data.window)"
    if data.start is not None:
        return f"{when}, as data.start says"
    if len(starts) > 1:
        when += f" to {clock.show(starts[-1])}"
    whose = "each series' first time" if len(series) > 1 else "the table's first time"
    return f"{when}, {whose} (data.start sets another)"
