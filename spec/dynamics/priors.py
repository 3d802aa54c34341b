"""The prior of one parameter, on its natural scale. Bounds truncate it."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bnode.spec.section import FieldError, Positive, Section


class _Bounded(Section):
    lower: float | None = None
    upper: float | None = None
    varies: "Variation | None" = None
    """For a parameter that differs between series. The prior is then that of its typical value."""

    least: ClassVar[float] = -math.inf
    """The lower end of the distribution's support, before any bound."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        low, high = self.support
        if not low < high:
            raise FieldError("upper", f"No value is left: make this more than {low:g}.")
        return self

    @property
    def support(self) -> tuple[float, float]:
        """The lower and the upper end of the truncated distribution."""
        low = self.least if self.lower is None else max(self.least, self.lower)
        return low, math.inf if self.upper is None else self.upper

    def within(self, low: float, high: float = math.inf) -> Self:
        """The same prior, truncated further. Raises a FieldError if no value is left."""
        least, most = self.support
        if most <= low or high <= least:
            between = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise FieldError("", f"This has to be {between}: let its prior allow that.")
        bounds = {"lower": low} if least < low else {}
        return self.model_copy(update=bounds | ({"upper": high} if most > high else {}))

    @property
    def bulk(self) -> tuple[float, float]:
        """The distribution's centre and spread, ignoring its bounds."""
        raise NotImplementedError

    @property
    def typical(self) -> float:
        """A plausible value, strictly within the bounds."""
        (centre, spread), (low, high) = self.bulk, self.support
        margin = min(spread, high - low) / 2
        return centre if low < centre < high else low + margin if centre <= low else high - margin


class _Located(_Bounded):
    loc: float = 0.0
    scale: Positive = 1.0

    @property
    def bulk(self) -> tuple[float, float]:
        return self.loc, self.scale


class Normal(_Located):
    type: Literal["normal"]


class Cauchy(_Located):
    type: Literal["cauchy"]


class StudentT(_Located):
    type: Literal["student_t"]
    degrees_of_freedom: Positive


class LogNormal(_Bounded):
    """A distribution whose logarithm is normal, with this `loc` and `scale`."""

    type: Literal["lognormal"]
    loc: Annotated[float, Field(ge=-300, le=300)] = 0.0
    scale: Annotated[float, Field(gt=0, le=100)] = 1.0

    least: ClassVar[float] = 0.0

    @property
    def bulk(self) -> tuple[float, float]:
        return math.exp(self.loc), math.exp(self.loc) * self.scale


class Gamma(_Bounded):
    type: Literal["gamma"]
    shape: Positive
    rate: Positive = 1.0

    least: ClassVar[float] = 0.0

    @property
    def bulk(self) -> tuple[float, float]:
        return self.shape / self.rate, math.sqrt(self.shape) / self.rate


class Uniform(_Bounded):
    type: Literal["uniform"]
    lower: float
    upper: float

    @property
    def bulk(self) -> tuple[float, float]:
        return (self.lower + self.upper) / 2, self.upper - self.lower


Prior = Normal | LogNormal | Cauchy | StudentT | Gamma | Uniform

# No name in a spec can look like these tags, so they never show in the place of a mistake.
NUMBER, MAPPING, TEXT, LIST = "a number", "a mapping", "a text", "a list"
TaggedPrior = Annotated[Annotated[Prior, Field(discriminator="type")], Tag(MAPPING)]


def number_or_mapping(value: Any) -> str:
    """The union tag of a value that may be a number or a mapping."""
    return MAPPING if isinstance(value, dict | Section) else NUMBER


def number_or_text(value: Any) -> str:
    """The union tag of a value that may be a number or a text."""
    return TEXT if isinstance(value, str) else NUMBER


NumberOrPrior = Annotated[
    Annotated[float, Tag(NUMBER)] | TaggedPrior, Discriminator(number_or_mapping)
]
"""A known number, or the prior of an inferred one."""
NumberOrText = Annotated[
    Annotated[float, Tag(NUMBER)] | Annotated[str, Tag(TEXT)], Discriminator(number_or_text)
]
"""A time is a number or an ISO 8601 date. A series goes by its cell in `data.series`."""

RANGES = {"normal": (-math.inf, math.inf), "lognormal": (0.0, math.inf), "logitnormal": (0.0, 1.0)}


class Variation(Section):
    """How a parameter differs between series: normally, on the plain, log or logit scale."""

    type: Literal["normal", "lognormal", "logitnormal"]
    scale: NumberOrPrior | None = None
    """The standard deviation between series, on that scale. By default it is inferred."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_scale(self.scale, "scale")
        return self


def check_scale(scale: float | Prior | None, key: str) -> None:
    """Raises a FieldError at `key` unless a standard deviation can be what `scale` says."""
    refuse_variation(scale, key)
    most = scale.support[1] if isinstance(scale, Prior) else scale
    if most is not None and most <= 0:
        raise FieldError(key, "A scale is positive: let this be above 0.")


def refuse_variation(value: object, key: str) -> None:
    """Raises a FieldError if `value`, which is not a parameter's, is a prior that varies."""
    if isinstance(value, Prior) and value.varies:
        message = "Only a prior in model.parameters can vary between series: remove this."
        raise FieldError(f"{key}.varies", message)


def typical(quantity: float | Prior) -> float:
    """A known number itself, or a plausible value under a prior."""
    return quantity.typical if isinstance(quantity, Prior) else quantity
