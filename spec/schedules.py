"""Schedules of the step size. A schedule with no `initial` step size is tuned during burn-in."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from bnode.spec.section import SCHEDULE_TAG, Count, Positive, Section

FinalFraction = Annotated[float, Field(gt=0, le=1)]


class Constant(Section):
    type: Literal["constant"]
    value: Positive


class Polynomial(Section):
    """a (b + t)^−gamma at step t."""

    type: Literal["polynomial"]
    a: Positive
    b: Annotated[float, Field(ge=0)]
    gamma: Annotated[float, Field(ge=0, le=1)]


class Cosine(Section):
    """Half a cosine wave, from `initial` at the first step down to a fraction of it at the last."""

    type: Literal["cosine"]
    initial: Positive | None = None
    final_fraction: FinalFraction = 0.02
    steps: Count | None = None
    """How long the fall takes, if not the whole run."""


class Cyclical(Section):
    """The same fall in each of several cycles. Draws come only from a cycle's end."""

    type: Literal["cyclical"]
    initial: Positive | None = None
    final_fraction: FinalFraction = 0.02
    cycles: Count = 4
    exploring: Annotated[float, Field(ge=0, lt=1)] = 0.7
    """The share of each cycle that passes before its draws."""
    quiet: bool = False
    """Add no noise while exploring."""


Schedule = Annotated[Constant | Polynomial | Cosine | Cyclical, Field(discriminator="type")]
StepSize = Annotated[
    Annotated[Positive, Tag("number")] | Annotated[Schedule, Tag(SCHEDULE_TAG)],
    Discriminator(lambda value: SCHEDULE_TAG if isinstance(value, dict | Section) else "number"),
]
