"""Layers in sequence. Within a field they also hand on the time, to those that want it."""

from collections.abc import Iterable

from torch import Tensor, nn

from bnode.solvers.dense import ACTIVATIONS, append_time


class Time(nn.Module):
    """Appends the time as one more channel or feature."""

    def forward(self, values: Tensor, time: Tensor) -> Tensor:
        return append_time(time, values)


class Stack(nn.ModuleList):
    def forward(self, values: Tensor, time: Tensor | None = None) -> Tensor:
        return _through(self, values, time)


class Field(nn.ModuleList):
    """Layers as the field of an ODE, which takes t as [batch] and the state as [batch, ...]."""

    def __init__(self, layers: Iterable[nn.Module], time_input: bool) -> None:
        super().__init__(layers)
        self.time_input = time_input

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        return _through(self, append_time(time, state) if self.time_input else state, time)


class Residual(nn.Module):
    def __init__(self, layers: Stack, shortcut: Stack, activation: str) -> None:
        super().__init__()
        self.layers, self.shortcut, self.activation = layers, shortcut, activation

    def forward(self, values: Tensor, time: Tensor | None = None) -> Tensor:
        total = self.layers(values, time) + self.shortcut(values, time)
        return ACTIVATIONS[self.activation](total)


def _through(layers: Iterable[nn.Module], values: Tensor, time: Tensor | None) -> Tensor:
    for layer in layers:
        values = layer(values, time) if isinstance(layer, Time | Residual) else layer(values)
    return values
