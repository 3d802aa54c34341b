"""Doses and resets, as a spec or a forecast lists them and as a dosing record is read into."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bnode.spec.dynamics.priors import NUMBER, TEXT, NumberOrText, number_or_text
from bnode.spec.section import FieldError, Positive, Section

# The doses that a job or a forecast may list, and that they may come to with their repeats.
MAX_LISTED, MAX_GIVEN = 20_000, 200_000
MODELLED = "model"

Pace = Annotated[
    Annotated[Positive, Tag(NUMBER)] | Annotated[Literal["model"], Tag(TEXT)],
    Discriminator(number_or_text),
]


class Dose(Section):
    """An amount that is added to a state, at once or as an infusion."""

    time: NumberOrText | None = None
    """By default the start of the series."""
    amount: float = 0.0
    state: str | None = None
    """By default the first."""
    rate: Pace | None = None
    """Makes it an infusion at this rate. `model` takes the state's `dosing.rate`."""
    duration: Pace | None = None
    """Makes it an infusion that lasts this long. `model` takes the state's `dosing.duration`."""
    interval: Positive | None = None
    """The time between its repeats, and between the earlier doses of a steady state."""
    repeats: Annotated[int, Field(ge=0, le=10**9)] = 0
    """How many more of the same dose follow."""
    steady_state: bool = False
    """Whether this dose has been given for ever. What is left of those doses is added."""
    reset: bool | None = None
    """Whether to go back to the initial states first, and to cancel all earlier doses.

    It is true by default for a steady state.
    """
    inputs: dict[str, float] = Field(default={})
    """Values that the state's `dosing` reads for this dose, in place of the series' inputs."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rate and self.duration:
            raise FieldError("duration", "An infusion has a rate or a duration: give only one.")
        if self.is_infusion and self.amount < 0:
            raise FieldError("amount", "An infusion's amount cannot be below 0.")
        if self.repeats and not self.interval:
            raise FieldError("interval", "Repeated doses need the time between them: give it.")
        if self.steady_state and not self.interval and (self.amount or not self.rate):
            raise FieldError(
                "interval",
                "A steady state needs the time between its doses. For that of a constant "
                "infusion, give a rate and no amount.",
            )
        return self

    @property
    def is_infusion(self) -> bool:
        return bool(self.rate or self.duration)

    @property
    def elapsed(self) -> float:
        """The time of a dose that belongs to a series, which counts from that series' start."""
        return float(self.time or 0)

    def count(self, end: float) -> int:
        """How often it is given, up to the time `end` since the start of its series."""
        if end < self.elapsed:
            return 0
        return 1 + math.floor(min(self.repeats, (end - self.elapsed) / (self.interval or 1)))


class SeriesDose(Dose):
    """A dose that a spec lists."""

    series: NumberOrText | None = None
    """The series that gets it. By default each one does."""


def count_doses(doses: Sequence[Dose], end: float) -> int:
    """How many doses are given up to the time `end`, with their repeats."""
    return sum(dose.count(end) for dose in doses)
