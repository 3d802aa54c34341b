"""The roles that a job gives to a table's columns, and what its spec needs to know of the cells."""

import re
from collections import Counter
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
from bnode.spec.dynamics.arithmetic import RESERVED
from bnode.spec.dynamics.expression import NAME
from bnode.spec.dynamics.priors import MAPPING, NUMBER, TEXT, number_or_mapping
from bnode.spec.section import Count, FieldError, Section

TimeUnit = Literal["seconds", "minutes", "hours", "days", "weeks"]
NumberOrText = Annotated[
    Annotated[float, Tag(NUMBER)] | Annotated[str, Tag(TEXT)],
    Discriminator(lambda value: TEXT if isinstance(value, str) else NUMBER),
]
"""A time is a number or an ISO 8601 date. A series goes by its cell in `data.series`."""


class Input(Section):
    column: str
    interpolation: Literal["linear", "previous"] = "linear"
    """`previous` keeps each value until the next, as for a switch or a rate of dosing."""


class HeldOut(Section):
    after: NumberOrText | None = None
    """The last time that is fitted."""
    series: list[NumberOrText] = Field(default=[])
    """Of these, only the observations at their first time are fitted."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.after is None and not self.series:
            raise FieldError("", "Say what to hold out: give after, series, or both.")
        return self


class SeriesData(Section):
    dataset: str
    time: str | None = None
    """The column of times. By default the one of dates, or the one with a usual name."""
    time_unit: TimeUnit | None = None
    """For dates: what `t` counts, and rates are per. By default days."""
    start: NumberOrText | None = None
    """The time of the initial state. By default each series' first."""
    series: str | None = None
    """The column that tells one series from another. Null says that all rows are one series."""
    variable: str | None = None
    """For a long table: the column that says what each row measures."""
    value: str | None = None
    """For a long table: the column of measurements. By default the only one left."""
    observe: dict[str, str] = Field(default={})
    """The column of each observed state. By default that of its name. With no model, all."""
    inputs: dict[str, Input] = Field(default={})
    """Measured forcings, and constants of each series."""
    validation: Annotated[
        Annotated[Share, Tag(NUMBER)] | Annotated[HeldOut, Tag(MAPPING)],
        Discriminator(number_or_mapping),
    ] = 0.0
    """A share holds out that much of the end of each series' time span."""
    batch_size: Count | None = None
    """The series that a stochastic-gradient step looks at. By default all."""

    @field_validator("observe", "inputs", mode="before")
    @classmethod
    def _name_after_columns(cls, columns: Any) -> Any:
        if isinstance(columns, list) and all(isinstance(column, str) for column in columns):
            return named_after(columns)
        return columns

    @model_validator(mode="before")
    @classmethod
    def _spell_out_inputs(cls, values: Any) -> Any:
        inputs = values.get("inputs") if isinstance(values, dict) else None
        if not isinstance(inputs := cls._name_after_columns(inputs), dict):
            return values
        spelt = {name: {"column": it} if isinstance(it, str) else it for name, it in inputs.items()}
        return values | {"inputs": spelt}


def name_for(column: str) -> str:
    """As near to a column's name as an expression can spell."""
    name = re.sub(r"\W+", "_", column).strip("_")[:50]
    return name if NAME.fullmatch(name) and name not in RESERVED else f"_{name}"


def named_after(columns: list[str]) -> dict[str, str]:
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


class Magnitudes(_Record):
    """Of one state's fitted observations."""

    deviation: float
    slope: float
    """How fast they usually change."""
    first_mean: float
    first_deviation: float
    """These two are over the series' first observations."""


class Extremes(_Record):
    """What a kind of noise may be unable to explain: observations, and where they are."""

    least: float
    least_place: str
    fraction: str | None
    """One that is not a whole number."""


class SeriesSummary(_Record):
    data: SeriesData
    """With every role settled."""
    courses: list[SeriesInfo]
    magnitudes: dict[str, Magnitudes]
    extremes: dict[str, Extremes]
    at_start: dict[str, dict[int, float]]
    """By state, and by the place of each series that has one: its greatest observation at t = 0."""
    most_times: int
    """The number of different times in the series that has the most."""
    sample: list[dict[str, float]]
    """`t`, the inputs and the observed states at some of the fitted times."""
    splits: dict[str, int]
    """The observations in `train`, and in `validation` if some are held out."""
    sha256: str | None
    notes: tuple[str, ...]
