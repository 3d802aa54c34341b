"""A system of ODEs: its states, how they are observed, and what is unknown about it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from bnode.spec.dynamics.expression import Call, parse, walk
from bnode.spec.dynamics.priors import NUMBER, TEXT, Prior, Quantity, TaggedPrior, number_or_mapping
from bnode.spec.section import FieldError, Positive, Section, not_a_mapping

MAX_STATES, MAX_NAMED_PARAMETERS, MAX_NETWORKS = 64, 1000, 16
USUAL_STEPS, MAX_STEPS = 1000, 1_000_000

Width = Annotated[int, Field(ge=1, le=512)]
Text = Annotated[str, Field(max_length=5000)]
Expression = Annotated[
    Text, BeforeValidator(lambda value: repr(value) if type(value) in (int, float) else value)
]


def _kind_of_initial(value: Any) -> str:
    return TEXT if isinstance(value, str) else number_or_mapping(value)


Initial = Annotated[
    Annotated[float, Tag(NUMBER)] | Annotated[Text, Tag(TEXT)] | TaggedPrior,
    Discriminator(_kind_of_initial),
]


class Noise(Section):
    """How an observation scatters about its state."""

    type: Literal["normal", "lognormal", "student_t", "poisson", "negative_binomial"] = "normal"
    scale: Quantity | None = None
    """A negative binomial's variance is mean + (scale × mean)². By default it is inferred."""
    degrees_of_freedom: Annotated[float, Field(gt=1, le=1e6)] | None = None
    """For `student_t`. By default 4."""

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
        most = self.scale.support[1] if isinstance(self.scale, Prior) else self.scale
        if most is not None and most <= 0:
            raise FieldError("scale", "A scale is positive: let this be above 0.")
        return self

    @property
    def counts(self) -> bool:
        """Whether the observations are counts."""
        return self.type in ("poisson", "negative_binomial")


class State(Section):
    """One state variable of the system."""

    rate: Expression
    """The state's derivative, from the states, parameters, inputs, networks and `t`."""
    initial: Initial | None = None
    """A number, an expression, or a prior. By default a prior about the first observations."""
    noise: Noise | None = None
    """For an observed state. By default normal, with an inferred scale."""
    scale: Positive | None = None
    """The state's usual size, of which `solver.atol` is a share. By default from the data."""

    @model_validator(mode="before")
    @classmethod
    def _show_mapping(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return value
        rate = value if isinstance(value, str) and len(value) <= 60 else "-k * x"
        raise not_a_mapping(value, f"{{rate: {rate!r}}}")


class Network(Section):
    """A multilayer perceptron. It sees (argument − input_mean) / input_scale."""

    hidden: Annotated[list[Width], Field(max_length=6)] = Field(default=[32])
    activation: Literal["tanh", "relu", "sigmoid", "softplus", "silu"] = "tanh"
    prior_scale: Positive = 1.0
    """The deviation of each bias, and of each weight times the root of its unit's inputs."""
    input_mean: list[float] = Field(default=[])
    input_scale: list[Positive] = Field(default=[])
    output_scale: list[Positive] = Field(default=[])
    """The factor on each output. By default it comes from the data, as the two before do."""

    def layers(self) -> list[tuple[int, int]]:
        """The number of inputs and of units in each layer, once the scales are filled in."""
        return list(pairwise([len(self.input_scale), *self.hidden, len(self.output_scale)]))


class SeriesSolver(Section):
    """The tolerances and the step limit of the ODE solver."""

    rtol: Annotated[float, Field(ge=0, le=0.1)] = 1e-6
    atol: Positive = 1e-8
    """The absolute tolerance, as a share of each state's `scale`."""
    max_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = USUAL_STEPS
    """The most steps that one series may try, beside those that its inputs force.

    By default it grows with the number of times in a series.
    """

    def steps_for(self, share: float) -> int:
        """The most steps for a solve that is `share` times as long as the record."""
        least = min(self.max_steps, USUAL_STEPS)
        return max(least, int(min(share * self.max_steps, MAX_STEPS)))


class SeriesModel(Section):
    """The `model` section of a dynamics job."""

    states: Annotated[dict[str, State], Field(max_length=MAX_STATES)] = Field(default={})
    """The system's states. With none, the model is a neural ODE over the observed columns."""
    parameters: Annotated[dict[str, Quantity], Field(max_length=MAX_NAMED_PARAMETERS)] = Field(
        default={}
    )
    networks: Annotated[dict[str, Network], Field(max_length=MAX_NETWORKS)] = Field(default={})
    solver: SeriesSolver = SeriesSolver()

    @property
    def noises(self) -> dict[str, Noise]:
        """The noise of each observed state, once the defaults are filled in."""
        return {name: state.noise for name, state in self.states.items() if state.noise}

    def tolerance(self, state: str) -> float:
        """The solver's absolute tolerance, in that state's units."""
        return self.solver.atol * (self.states[state].scale or 1)

    def network_calls(self) -> Iterator[tuple[str, Call]]:
        """Yields each call of a network, after the name of the state whose rate holds it."""
        for name, state in self.states.items():
            for node in walk(parse(state.rate)):
                if isinstance(node, Call) and node.name in self.networks:
                    yield name, node

    def unknowns(self, series: int) -> dict[str, tuple[Prior, tuple[int, ...]]]:
        """The prior and the shape of all that is inferred, other than networks' weights."""
        found: dict[str, tuple[Prior, tuple[int, ...]]] = {
            name: (prior, ()) for name, prior in self.parameters.items() if isinstance(prior, Prior)
        }
        for name, state in self.states.items():
            if isinstance(state.initial, Prior):
                found[f"{name}.initial"] = state.initial, (series,) if series > 1 else ()
            if state.noise and isinstance(state.noise.scale, Prior):
                found[f"{name}.noise"] = state.noise.scale, ()
        return found

    def parameter_count(self, series: int) -> int:
        """The number of inferred values, weights included, for data with that many series."""
        layers = (layer for network in self.networks.values() for layer in network.layers())
        named = sum(series if shape else 1 for _, shape in self.unknowns(series).values())
        return named + sum((fan_in + 1) * units for fan_in, units in layers)
