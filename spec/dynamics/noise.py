"""The noise with which a state or a quantity is observed."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from bnode.spec.dynamics.priors import NumberOrPrior, Prior, check_scale
from bnode.spec.section import FieldError, Section, not_a_mapping


class Correlation(Section):
    """Two errors of one series, Δt apart, correlate by share × exp(−Δt / time)."""

    share: NumberOrPrior | None = None
    """The share of the errors' variance that persists. By default it is inferred, as `time` is."""
    time: NumberOrPrior | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_scale(self.share, "share")
        check_scale(self.time, "time")
        if isinstance(self.share, float) and self.share >= 1:
            raise FieldError("share", "A share is under 1, so that each error is partly its own.")
        return self


class Noise(Section):
    """How an observation scatters about its state or quantity."""

    type: Literal[
        "normal",
        "proportional",
        "combined",
        "lognormal",
        "student_t",
        "poisson",
        "negative_binomial",
    ] = "normal"
    scale: NumberOrPrior | None = None
    """A negative binomial's variance is mean + (scale × mean)². By default it is inferred."""
    proportional: NumberOrPrior | None = None
    """For `combined`, whose variance is scale² + (proportional × mean)². By default inferred."""
    degrees_of_freedom: Annotated[float, Field(gt=1, le=1e6)] | None = None
    """For `student_t`. By default 4."""
    correlated: Correlation | None = None
    """For `normal` and `lognormal` errors that persist in time. `true` infers how they do."""

    @field_validator("correlated", mode="before")
    @classmethod
    def _spell_out(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="before")
    @classmethod
    def _show_mapping(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return value
        if type(value) in (int, float):
            raise not_a_mapping(value, f"{{scale: {value!r:.60}}}")
        known = value in get_args(cls.model_fields["type"].annotation)
        raise not_a_mapping(value, f"{{type: {value if known else 'lognormal'}}}")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "poisson" and self.scale is not None:
            raise FieldError("scale", "Poisson noise has none: use negative_binomial for wider.")
        if self.type != "student_t" and self.degrees_of_freedom is not None:
            raise FieldError("degrees_of_freedom", "Only student_t noise has this: remove it.")
        if self.type != "combined" and self.proportional is not None:
            raise FieldError("proportional", "Only combined noise has this: set type to combined.")
        if self.correlated and self.type not in ("normal", "lognormal"):
            raise FieldError("correlated", "Only normal and lognormal noise can be: change type.")
        check_scale(self.scale, "scale")
        check_scale(self.proportional, "proportional")
        return self

    @property
    def counts(self) -> bool:
        """Whether the observations are counts."""
        return self.type in ("poisson", "negative_binomial")

    @property
    def has_units(self) -> bool:
        """Whether `scale` is in the units of the observations."""
        return self.type in ("normal", "combined", "student_t")

    def scales(self, name: str) -> dict[str, float | Prior]:
        """The settled scales of the noise on `name`, by the names that their draws would have."""
        found = {f"{name}.noise": self.scale or 0.0}
        if self.type == "combined":
            found[f"{name}.noise.proportional"] = self.proportional or 0.0
        return found

    def correlation(self, name: str) -> dict[str, float | Prior]:
        """As `scales`, for the share and the time of a correlation. Empty if there is none."""
        return {f"{name}.noise.{key}": value for key, value in self.correlated or ()}
