"""Dense vector fields: the kind that the fused CUDA engine and the Numba engine solve."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnode.solvers.layered import (
    Kind,
    Layer,
    LayeredField,
    activation_layers,
    has_hooks,
)

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda values: values,
    "relu": functional.relu,
    "tanh": torch.tanh,
    "softplus": functional.softplus,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
}


class Dense(nn.Linear):
    """A linear layer and the activation that follows it."""

    def __init__(self, inputs: int, outputs: int, activation: str = "none") -> None:
        if activation not in ACTIVATIONS:
            raise ValueError(
                f"Unknown activation {activation!r}: choose from {', '.join(ACTIVATIONS)}."
            )
        super().__init__(inputs, outputs)
        self.activation = activation

    def forward(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(values))


def append_time(time: Tensor, state: Tensor) -> Tensor:
    """Each sample's time as one more feature or channel."""
    column = time.to(state.dtype).reshape(-1, *[1] * (state.ndim - 1)).expand_as(state[:, :1])
    return torch.cat([state, column], dim=1)


class DenseField(LayeredField):
    """A multilayer perceptron as a field. On a GPU, `solve` runs it in one fused kernel.

    `DenseField([288, 64, 288], ["tanh", "none"])` has a state of 288 values and one hidden layer.
    With `time_input`, t is appended to the state before the first layer.
    """

    def __init__(
        self, widths: Sequence[int], activations: Sequence[str], *, time_input: bool = False
    ) -> None:
        if len(widths) < 2 or widths[0] != widths[-1] or min(widths) < 1:
            raise ValueError(
                f"widths must be positive, and start and end with the state's, unlike {widths}."
            )
        if len(activations) != len(widths) - 1:
            raise ValueError(
                f"{len(widths) - 1} layers need as many activations, not {len(activations)}: "
                "write 'none' for a layer without one."
            )
        sizes = pairwise([widths[0] + time_input, *widths[1:]])
        layers = [Dense(*size, name) for size, name in zip(sizes, activations, strict=True)]
        super().__init__(layers)
        self.time_input = time_input
        self.widths = tuple(widths)
        self.activations = tuple(activations)

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        if self.time_input:
            state = append_time(time, state)
        for layer in self:
            state = layer(state)
        return state

    @property
    def keeps_samples_apart(self) -> bool:
        return all(type(module) in (DenseField, Dense) for module in self.modules())

    def describe(self, channels: int) -> tuple[Layer, ...]:
        layers = []
        for index, (inputs, outputs) in enumerate(pairwise(self.widths)):
            layers.append(Layer(Kind.PRODUCT, inputs, outputs, timed=self.time_input and not index))
            layers += activation_layers(self.activations[index], outputs)
        return tuple(layers)

    def altered_reason(self) -> str | None:
        sizes = pairwise([self.widths[0] + self.time_input, *self.widths[1:]])
        shapes = [shape for inputs, outputs in sizes for shape in ((outputs, inputs), (outputs,))]
        if (
            is_plain_dense(self)
            and tuple(layer.activation for layer in self) == self.activations
            and [parameter.shape for parameter in self.parameters()] == shapes
        ):
            return None
        return "the field's layers were replaced or have hooks, which the fused kernels would skip"

    def unsupported_state_reason(self, state: Tensor) -> str | None:
        if state.shape[1:] != self.widths[:1]:
            return f"the state's shape is not [batch, {self.widths[0]}]"
        return super().unsupported_state_reason(state)


def is_plain_dense(field: object) -> bool:
    """Whether `field` is a `DenseField` as built: continuous in t, and with its samples apart."""
    return type(field) is DenseField and field.keeps_samples_apart and not has_hooks(field)
