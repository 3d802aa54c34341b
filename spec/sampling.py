"""The sampler and its step sizes."""

from typing import Annotated, ClassVar, Literal

from pydantic import Discriminator, Field, Tag, field_validator

from bnode.spec.section import SCHEDULE_TAG, FieldError, Positive, Section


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
    initial: Positive
    final_fraction: Annotated[float, Field(gt=0, le=1)] = 0.02


Schedule = Annotated[Constant | Polynomial | Cosine, Field(discriminator="type")]
StepSize = Annotated[
    Annotated[Positive, Tag("number")] | Annotated[Schedule, Tag(SCHEDULE_TAG)],
    Discriminator(lambda value: SCHEDULE_TAG if isinstance(value, dict | Section) else "number"),
]


class _Sampler(Section):
    chains: int = 1

    @field_validator("chains")
    @classmethod
    def _one_chain(cls, chains: int) -> int:
        if chains != 1:
            raise FieldError("", "A job runs one chain: for more, submit it with other seeds.")
        return chains


class Sgld(_Sampler):
    type: Literal["sgld"]
    step_size: StepSize
    """Reads like an SGD learning rate on the mean loss."""
    temperature: Annotated[float, Field(ge=0)] = 1.0
    with_prior: ClassVar[bool] = True

    def caveats(self) -> list[str]:
        if self.temperature == 1:
            return []
        return [
            f"The temperature is {self.temperature:g}, not 1: the draws come from a tempered "
            "posterior, and their spread is not the Bayesian one."
        ]


class SgldLegacy(_Sampler):
    """The rule of a published script, kept to reproduce its results. It samples no posterior."""

    type: Literal["sgld_legacy"]
    step_size: StepSize = Polynomial(type="polynomial", a=0.05, b=0.5, gamma=0.5)
    temperature: float = 1.0
    with_prior: ClassVar[bool] = False

    @field_validator("temperature")
    @classmethod
    def _no_temperature(cls, temperature: float) -> float:
        if temperature != 1:
            raise FieldError("", "sgld_legacy has no temperature to set: remove it, or use sgld.")
        return temperature

    def caveats(self) -> list[str]:
        return [
            "sgld_legacy scales its noise by the step size, not by its square root, and ignores "
            "the prior: the draws do not come from the posterior. Use sgld for inference."
        ]


class Optimiser(_Sampler):
    """Minimises the loss, as a baseline."""

    step_size: StepSize
    with_prior: bool = False
    """Follow the prior too, as a weight decay, and so find a mode of the posterior."""

    @property
    def temperature(self) -> float:
        return 0.0

    def caveats(self) -> list[str]:
        return [
            "This is a point estimate, not a posterior: its predictions carry no uncertainty about "
            "the weights. Use sgld for that."
        ]


class Sgd(Optimiser):
    type: Literal["sgd"]
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Adam(Optimiser):
    type: Literal["adam"]
    step_size: StepSize = 1e-3


Sampler = Annotated[Sgld | SgldLegacy | Sgd | Adam, Field(discriminator="type")]
