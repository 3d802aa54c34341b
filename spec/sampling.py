"""The samplers, and the optimisers that serve as their baselines."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from bnode.spec.schedules import Cosine, Cyclical, Polynomial, StepSize
from bnode.spec.section import Count, FieldError, Positive, Section

MAX_CHAINS = 64
# MCLMC may run more. Metrics are still recorded only for the first `MAX_CHAINS`.
MAX_MCLMC_CHAINS = 1024
SUPERCHAIN_SIZE = 32
# A tuned step is accurate already, so a deeper fall would only slow the chain.
TUNED_FINAL_FRACTION = 0.4

Rate = Annotated[float, Field(gt=0, le=1)]


class WarmStart(Section):
    """Makes the run's first steps those of the Adam optimiser."""

    epochs: Count | None = None
    """Ignored if `steps` is given."""
    steps: Count | None = None
    step_size: Positive = 1e-3


class _Sampler(Section):
    chains: Annotated[int, Field(ge=1, le=MAX_CHAINS)] = 1
    step_size: StepSize | None = None
    """A number or a schedule, like SGD's rate on the mean loss. By default tuned in burn-in."""
    warm_start: WarmStart | None = None
    usual_step_size: ClassVar[float] = 0.1
    """Where the search for a step size starts, in a job that adds no noise to tune against."""

    @property
    def lacks_step_size(self) -> bool:
        """Whether the spec leaves the step size, or the start of its schedule, to be found."""
        size = self.step_size
        return (size.initial if isinstance(size, Cosine | Cyclical) else size) is None

    @property
    def samples_posterior(self) -> bool:
        """Whether it aims at the posterior at some temperature above 0."""
        return False

    @property
    def is_tuned(self) -> bool:
        """Whether the step size is tuned during burn-in."""
        return self.samples_posterior and self.lacks_step_size

    @property
    def steadying_advice(self) -> str:
        """How to keep its chains from diverging, as the start of a sentence."""
        if self.is_tuned:
            return "Raise run.burn_in, which tunes the step size"
        return "Lower sampler.step_size"

    def with_step_size(self, size: float) -> Self:
        """The same sampler with that step size, or with its schedule starting there."""
        if isinstance(schedule := self.step_size, Cosine | Cyclical):
            return self.model_copy(
                update={"step_size": schedule.model_copy(update={"initial": size})}
            )
        return self.model_copy(update={"step_size": size})

    @property
    def explores_quietly(self) -> bool:
        """Whether it adds no noise during the first part of each cycle."""
        return isinstance(self.step_size, Cyclical) and self.step_size.quiet


class _Langevin(_Sampler):
    temperature: Annotated[float, Field(ge=0)] = 1.0
    with_prior: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _fall_less_if_tuned(cls, keys: object) -> object:
        match keys:
            case {"step_size": {"type": "cosine" | "cyclical"} as schedule, **others}:
                if schedule.get("initial") is None and others.get("temperature") != 0:
                    filled = {"final_fraction": TUNED_FINAL_FRACTION, **schedule}
                    return others | {"step_size": filled}
        return keys

    @property
    def samples_posterior(self) -> bool:
        return self.temperature > 0

    def caveats(self) -> list[str]:
        """Warnings about how far the draws are from the posterior."""
        caveats = _tempering_caveats(self.temperature)
        if self.explores_quietly:
            caveats.append(
                "No noise is added while exploring, so the chain is still warming up when a "
                "cycle's draws are kept: they are closer together than its temperature implies."
            )
        return caveats


class Sgld(_Langevin):
    type: Literal["sgld"]


class Psgld(_Langevin):
    type: Literal["psgld"]
    adaptation: Rate = 0.001
    """The weight of the newest squared gradient in the preconditioner."""
    epsilon: Rate = 1e-4
    usual_step_size: ClassVar[float] = 1e-3


class _Inertial(_Langevin):
    friction: Rate = 0.1
    """The share of the momentum that a step takes away."""
    usual_step_size: ClassVar[float] = 0.03


class Sghmc(_Inertial):
    type: Literal["sghmc"]


class Baoa(_Inertial):
    type: Literal["baoa"]


class Sgnht(_Inertial):
    type: Literal["sgnht"]
    adaptation: Rate = 0.01
    """How fast the friction follows the kinetic temperature."""

    @model_validator(mode="after")
    def _needs_heat(self) -> Self:
        if not self.temperature or self.explores_quietly:
            key = "step_size.quiet" if self.temperature else "temperature"
            raise FieldError(key, "A thermostat cannot run without noise: use sghmc for that.")
        return self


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

    @model_validator(mode="after")
    def _always_noisy(self) -> Self:
        if self.explores_quietly:
            raise FieldError("step_size.quiet", "sgld_legacy always adds noise: use sgld for this.")
        return self

    def caveats(self) -> list[str]:
        return [
            "sgld_legacy scales its noise by the step size, not by its square root, and ignores "
            "the prior: the draws do not come from the posterior. Use sgld for inference."
        ]


class Optimiser(_Sampler):
    """An optimiser that minimises the loss, as a baseline for the samplers."""

    with_prior: bool = False
    """Follow the prior too, as a weight decay, and so find a mode of the posterior."""

    @property
    def temperature(self) -> float:
        return 0.0

    def caveats(self) -> list[str]:
        if self.chains > 1:
            return ["This is an ensemble of point estimates, not a posterior. Use sgld for that."]
        return [
            "This is a point estimate, not a posterior: its predictions carry no uncertainty about "
            "the weights. Use sgld for that."
        ]


class Sgd(Optimiser):
    type: Literal["sgd"]
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Adam(Optimiser):
    type: Literal["adam"]
    step_size: StepSize | None = 1e-3
    usual_step_size: ClassVar[float] = 1e-3


class Ensemble(Adam):
    """A deep ensemble. Each member keeps the weights that did best on the validation split."""

    type: Literal["ensemble"]  # type: ignore[assignment]
    chains: Annotated[int, Field(ge=1, le=MAX_CHAINS)] = 8


class _Unscheduled(Section):
    """A sampler with no schedule of step sizes, and nothing for the batch samplers' tuner to do."""

    step_size: ClassVar[None] = None
    explores_quietly: ClassVar[bool] = False
    lacks_step_size: ClassVar[bool] = False
    is_tuned: ClassVar[bool] = False

    def caveats(self) -> list[str]:
        return []


class Mclmc(_Unscheduled):
    """Microcanonical Langevin Monte Carlo, on the whole training split. It tunes itself."""

    type: Literal["mclmc"]
    chains: Annotated[int, Field(ge=1, le=MAX_MCLMC_CHAINS)] = 4
    energy_error: Annotated[float, Field(ge=1e-7, le=1)] = 1e-3
    """A limit on the mean square of a move's change in energy, for each parameter."""
    substeps: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many moves make one step. A long run needs no metrics of each."""
    temperature: Positive = 1.0
    warm_start: WarmStart | None = None
    """By default a thousand moves, or a quarter of burn-in if that is less."""

    @property
    def superchains(self) -> int:
        """How many starts its chains share in turn, for nested R-hat. 0 if each has its own."""
        return self.chains // SUPERCHAIN_SIZE if self.chains >= 4 * SUPERCHAIN_SIZE else 0

    def caveats(self) -> list[str]:
        return _tempering_caveats(self.temperature)


class Nuts(_Unscheduled):
    """The No-U-Turn sampler. It adapts its step size and its mass during `run.burn_in`."""

    type: Literal["nuts"]
    chains: Annotated[int, Field(ge=1, le=MAX_CHAINS)] = 4
    target_acceptance: Annotated[float, Field(gt=0, lt=1)] = 0.8
    """A higher one takes smaller steps, and diverges less."""
    max_depth: Annotated[int, Field(ge=1, le=14)] = 10
    """A step takes at most 2^max_depth gradients."""
    mass: Literal["auto", "diagonal", "dense"] = "auto"
    """`dense` learns correlations. `auto` chooses it for a model of few parameters."""

    warm_start: ClassVar[None] = None
    temperature: ClassVar[float] = 1.0


class Laplace(_Unscheduled):
    """Adam finds a mode during burn-in. Each later step is a draw from a normal around it."""

    type: Literal["laplace"]
    chains: Annotated[int, Field(ge=1, le=MAX_CHAINS)] = 1
    """Each finds a mode of its own."""
    weights: Literal["last_layer", "all"] = "last_layer"
    """Those that vary. With `all`, predictions come from the network's tangent at the mode."""
    learning_rate: Positive = 3e-3

    warm_start: ClassVar[None] = None
    temperature: ClassVar[float] = 1.0

    def caveats(self) -> list[str]:
        return ["The draws come from a normal approximation at one mode, not from the posterior."]


def _tempering_caveats(temperature: float) -> list[str]:
    message = (
        f"The temperature is {temperature:g}, not 1: the draws come from a tempered posterior, and "
        "their spread is not the Bayesian one."
    )
    return [message] * (temperature != 1)


StochasticSampler = Sgld | Psgld | Sghmc | Sgnht | Baoa
_BatchSampler = StochasticSampler | SgldLegacy | Sgd | Adam | Ensemble
Sampler = Annotated[_BatchSampler, Field(discriminator="type")]
"""The samplers and optimisers that follow the gradient of a batch."""
AnySampler = Annotated[Mclmc | Nuts | _BatchSampler | Laplace, Field(discriminator="type")]


def makes_markov_chains(sampler: AnySampler) -> bool:
    """Whether a longer run brings its draws closer to their target, as R-hat and ESS can tell."""
    return not isinstance(sampler, Laplace | SgldLegacy) and sampler.temperature > 0


def is_linearised(sampler: AnySampler) -> bool:
    """Whether its draws predict with a network's tangent, and not with the network."""
    return isinstance(sampler, Laplace) and sampler.weights == "all"
