"""A system of ODEs: its states, how they are observed, and what is unknown about it."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from bnode.spec.dynamics.expression import Call, Name, Node, evaluate, parse, walk
from bnode.spec.dynamics.noise import Noise
from bnode.spec.dynamics.priors import (
    NUMBER,
    TEXT,
    NumberOrPrior,
    Prior,
    TaggedPrior,
    Variation,
    number_or_mapping,
    refuse_variation,
)
from bnode.spec.section import Positive, Section, not_a_mapping

MAX_STATES, MAX_QUANTITIES, MAX_NAMED_PARAMETERS, MAX_NETWORKS = 64, 1000, 1000, 16
MAX_VARYING = 32
USUAL_STEPS, MAX_STEPS = 1000, 1_000_000

Width = Annotated[int, Field(ge=1, le=512)]
Text = Annotated[str, Field(max_length=50_000)]
Expression = Annotated[
    Text, BeforeValidator(lambda value: repr(value) if type(value) in (int, float) else value)
]


def _kind_of_initial(value: Any) -> str:
    return TEXT if isinstance(value, str) else number_or_mapping(value)


Initial = Annotated[
    Annotated[float, Tag(NUMBER)] | Annotated[Text, Tag(TEXT)] | TaggedPrior,
    Discriminator(_kind_of_initial),
]


class Dosing(Section):
    """How a state takes its doses. Each expression is worked out at the time of a dose."""

    lag: Expression | None = None
    """The delay with which a dose arrives."""
    fraction: Expression | None = None
    """The share of a dose that arrives."""
    rate: Expression | None = None
    duration: Expression | None = None
    """With `rate`, for infusions that leave one of the two to the model."""


class State(Section):
    """One state variable of the system."""

    rate: Expression
    """The state's derivative, from states, quantities, parameters, inputs, networks and `t`."""
    initial: Initial | None = None
    """A number, an expression, or a prior. By default a prior about the first observations."""
    noise: Noise | None = None
    """For an observed state. By default normal, with an inferred scale."""
    scale: Positive | None = None
    """The state's usual size, of which `solver.atol` is a share. By default from the data."""
    dosing: Dosing = Dosing()
    latent: bool = False
    """Whether only networks give it a meaning. Like a weight, it may then differ between chains."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_variation(self.initial, "initial")
        return self

    @model_validator(mode="before")
    @classmethod
    def _show_mapping(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return value
        rate = value if isinstance(value, str) and len(value) <= 60 else "-k * x"
        raise not_a_mapping(value, f"{{rate: {rate!r}}}")


class Quantity(Section):
    """A named expression: for other expressions to use, to be observed, or to be reported."""

    value: Expression
    noise: Noise | None = None
    """For an observed quantity. By default normal, with an inferred scale."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"value": value}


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
    """The method, the tolerances and the step limit of the ODE solver."""

    method: Literal["auto", "tsit5", "rodas5p"] = "auto"
    """`auto` starts each solve with Tsit5, and goes on with Rodas5P if it proves to be stiff."""
    rtol: Annotated[float, Field(ge=0, le=0.1)] = 1e-6
    atol: Positive = 1e-8
    """The absolute tolerance, as a share of each state's `scale`."""
    max_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = USUAL_STEPS
    """The most steps that one series may try, beside those that its inputs force.

    By default it grows with the number of times and doses in a series.
    """

    def steps_for(self, share: float) -> int:
        """The most steps for a solve that is `share` times as long as the record."""
        least = min(self.max_steps, USUAL_STEPS)
        return max(least, int(min(share * self.max_steps, MAX_STEPS)))


class Formula(NamedTuple):
    """One of a model's expressions, and its place in the spec."""

    owner: str
    """The state or quantity that it belongs to."""
    role: Literal["rate", "initial", "dosing", "value"]
    key: str
    text: str


class SeriesModel(Section):
    """The `model` section of a dynamics job."""

    states: Annotated[dict[str, State], Field(max_length=MAX_STATES)] = Field(default={})
    """The system's states. With none, the model is a neural ODE over the observed columns."""
    hidden_states: Annotated[int, Field(ge=0, lt=MAX_STATES)] = 0
    """With no `states`: how many latent states the neural ODE has beside the observed ones."""
    quantities: Annotated[dict[str, Quantity], Field(max_length=MAX_QUANTITIES)] = Field(default={})
    parameters: Annotated[dict[str, NumberOrPrior], Field(max_length=MAX_NAMED_PARAMETERS)] = Field(
        default={}
    )
    networks: Annotated[dict[str, Network], Field(max_length=MAX_NETWORKS)] = Field(default={})
    solver: SeriesSolver = SeriesSolver()

    @property
    def variables(self) -> dict[str, State | Quantity]:
        """All that has a path, and can be observed."""
        return {**self.states, **self.quantities}

    @property
    def noises(self) -> dict[str, Noise]:
        """The noise of each observed variable, once the defaults are filled in."""
        return {name: each.noise for name, each in self.variables.items() if each.noise}

    @property
    def latent_states(self) -> list[str]:
        return [name for name, state in self.states.items() if state.latent]

    @property
    def variations(self) -> dict[str, Variation]:
        """How each parameter varies between series, if it does."""
        priors = ((name, it) for name, it in self.parameters.items() if isinstance(it, Prior))
        return {name: prior.varies for name, prior in priors if prior.varies}

    @property
    def weight_count(self) -> int:
        """The number of weights and biases in all networks, once their scales are filled in."""
        layers = (layer for network in self.networks.values() for layer in network.layers())
        return sum((fan_in + 1) * units for fan_in, units in layers)

    def tolerance(self, state: str) -> float:
        """The solver's absolute tolerance, in that state's units."""
        return self.solver.atol * (self.states[state].scale or 1)

    def formulas(self) -> Iterator[Formula]:
        """Yields every expression of the model."""
        for name, state in self.states.items():
            key = f"model.states.{name}"
            yield Formula(name, "rate", f"{key}.rate", state.rate)
            if isinstance(state.initial, str):
                yield Formula(name, "initial", f"{key}.initial", state.initial)
            for part, text in state.dosing:
                if text is not None:
                    yield Formula(name, "dosing", f"{key}.dosing.{part}", text)
        for name, quantity in self.quantities.items():
            yield Formula(name, "value", f"model.quantities.{name}.value", quantity.value)

    def network_calls(self) -> Iterator[tuple[Formula, Call]]:
        """Yields each call of a network, after the expression that holds it."""
        for formula in self.formulas() if self.networks else ():
            for node in walk(parse(formula.text)):
                if isinstance(node, Call) and node.name in self.networks:
                    yield formula, node

    def reach(self, *texts: str) -> Iterator[Node]:
        """Yields the nodes of the expressions, and of every quantity that they need."""
        pending, seen = list(texts), set[str]()
        while pending:
            for node in walk(parse(pending.pop())):
                yield node
                if type(node) is Name and node.name in self.quantities and node.name not in seen:
                    seen.add(node.name)
                    pending.append(self.quantities[node.name].value)

    def names_in(self, *texts: str) -> set[str]:
        """The names and networks that the expressions read, also through quantities."""
        nodes = (node for node in self.reach(*texts) if isinstance(node, Name | Call))
        return {node.name for node in nodes if type(node) is Name or node.name in self.networks}

    def evaluate(
        self, node: Node, known: Mapping[str, float], network: Callable[[Call], float]
    ) -> float:
        """As `expression.evaluate`, and a quantity that is not `known` is worked out."""
        quantities = self.quantities

        class Scope(dict[str, float]):
            def __missing__(self, name: str) -> float:
                return self.setdefault(name, evaluate(parse(quantities[name].value), self, network))

        return evaluate(node, Scope(known), network)

    def unknowns(self, series: int) -> dict[str, tuple[Prior, tuple[int, ...]]]:
        """The prior and the shape of all that is inferred and has a prior of its own.

        That leaves out networks' weights, and each series' values of the parameters that vary.
        """
        given: dict[str, object] = {}
        for name, parameter in self.parameters.items():
            given[name] = parameter
            if isinstance(parameter, Prior) and parameter.varies:
                given[f"{name}.spread"] = parameter.varies.scale
        for name, variable in self.variables.items():
            given[f"{name}.initial"] = variable.initial if isinstance(variable, State) else None
            if noise := variable.noise:
                given |= noise.scales(name) | noise.correlation(name)
        found: dict[str, tuple[Prior, tuple[int, ...]]] = {
            name: (prior, (series,) if name.endswith(".initial") and series > 1 else ())
            for name, prior in given.items()
            if isinstance(prior, Prior)
        }
        # A population's sampler learns the correlations among the first coordinates.
        return dict(sorted(found.items(), key=lambda it: it[1][1])) if self.variations else found

    def parameter_count(self, series: int) -> int:
        """The number of inferred values, weights included, for data with that many series."""
        named = sum(series if shape else 1 for _, shape in self.unknowns(series).values())
        return named + self.weight_count + series * len(self.variations)
