"""The network, its prior and its likelihood."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bnode.spec.dataset import DatasetInfo, Shape, TargetKind
from bnode.spec.network.layers import Activated, Activation, Layer, Layers, Ode, Placed, trace
from bnode.spec.section import FieldError, Section

Scale = Annotated[float, Field(ge=1e-10, le=1e10)]
Noise = Annotated[
    Annotated[Scale, Tag("number")] | Annotated[Literal["learned"], Tag("word")],
    Discriminator(lambda value: "word" if isinstance(value, str) else "number"),
]

# The activation that each likelihood applies itself, in a form that cannot overflow.
FOLDED = {"categorical": "softmax", "bernoulli": "sigmoid"}
# For a prior that gives neither key. Without fan-in a deep network is unstable on little data, and
# at a scale of 1 a signal fades in each ReLU layer.
DEFAULT_PRIOR = {"scale": 2.0, "fan_in": True}
# With these, a tensor's scale lies between 0.65 and 2.4 times `scale` with a probability of 90%.
HIERARCHICAL_DEGREES = 4.0


class Prior(Section):
    """The prior of every parameter, which is centred on zero."""

    type: Literal["normal", "laplace", "student_t", "hierarchical"] = "normal"
    """`hierarchical` is normal, with a scale for each tensor that is inferred, around `scale`."""
    scale: Scale = 1.0
    degrees_of_freedom: Scale | None = None
    """For `student_t`, which needs it. For `hierarchical`, as how many weights `scale` counts."""
    fan_in: bool = False
    """Divide each weight's scale by the root of the number of inputs to its unit."""

    @model_validator(mode="before")
    @classmethod
    def _fill_default(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            return keys
        if keys.get("type") == "hierarchical" and keys.get("degrees_of_freedom") is None:
            keys = keys | {"degrees_of_freedom": HIERARCHICAL_DEGREES}
        return DEFAULT_PRIOR | keys if DEFAULT_PRIOR.keys().isdisjoint(keys) else keys

    @model_validator(mode="after")
    def _check_degrees(self) -> Self:
        if (self.type in ("student_t", "hierarchical")) != (self.degrees_of_freedom is not None):
            message = "A student_t prior needs this, for instance 4, and a normal one has none."
            raise FieldError("degrees_of_freedom", message)
        return self


class Likelihood(Section):
    """How the labels are distributed about the network's output."""

    type: Literal["categorical", "bernoulli", "gaussian"] = "categorical"
    noise: Noise | None = None
    """For `gaussian`: the noise's deviation, in the target's units. By default one deviation is
    inferred. With `learned`, the network gives one for each example."""

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise is not None and self.type != "gaussian":
            raise FieldError("noise", "Only a gaussian likelihood has noise: set its type.")
        return self

    @property
    def target_kind(self) -> TargetKind:
        """Whether the labels are read as classes or as values."""
        return "values" if self.type == "gaussian" else "classes"

    def output_size(self, targets: int) -> int:
        """How many outputs a network needs for so many targets of a regression."""
        return 2 * targets if self.noise == "learned" else targets

    def parameter_count(self, dataset: DatasetInfo) -> int:
        """The number of inferred noise deviations: one for each target, or none."""
        return dataset.target_size if self.type == "gaussian" and self.noise is None else 0


class Architecture(Section):
    """The `model` section of a network job."""

    layers: Layers

    def trace(self, input_shape: Shape) -> list[Placed]:
        """Every layer in order with its shapes, each block before the layers within it."""
        return list(trace(self.layers, input_shape, "model.layers"))

    def with_solvers(self, settings: Callable[[Ode], dict[str, Any]]) -> Self:
        """With some settings of each ODE block's solver replaced, however deep the block lies."""

        def changed(value: Any) -> Any:
            if isinstance(value, list):
                return [changed(item) for item in value]
            if not isinstance(value, Layer):
                return value
            update = {key: changed(part) for key, part in value}
            if isinstance(value, Ode):
                update["solver"] = value.solver.model_copy(update=settings(value))
            return value.model_copy(update=update)

        return self.model_copy(update={"layers": changed(self.layers)})

    def without_folded_activation(self, likelihood: Likelihood) -> list[Layer]:
        """The layers to build: a last sigmoid or softmax is left to the likelihood."""
        *body, head = self.layers
        if activation_of(head) != FOLDED.get(likelihood.type):
            return self.layers
        if isinstance(head, Activation):
            return body
        return [*body, head.model_copy(update={"activation": "none"})]


def activation_of(layer: Layer) -> str:
    """The name of the activation that a layer ends with, or `none`."""
    if isinstance(layer, Activation):
        return layer.type
    return layer.activation if isinstance(layer, Activated) else "none"
