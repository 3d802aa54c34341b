"""Fields that can say which layers they are made of, so that kernels can stand in for them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor, nn

NORM_EPSILON = 1e-5


class Kind(IntEnum):
    PRODUCT = 0
    """A dense layer, or a convolution that keeps the image's size. It has a weight and a bias."""
    NORM = 1
    """Group norm and then its `activation`. It has a gain, which is stored less 1, and a bias."""
    ACTIVATE = 2


@dataclass(frozen=True)
class Layer:
    """One layer of a field, with its channels or features in `inputs` and `outputs`."""

    kind: Kind
    inputs: int
    outputs: int
    activation: str = "none"
    groups: int = 1
    timed: bool = False
    """Whether a product reads the time as one more input, after the others."""
    kernel: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]


class UnsupportedFieldError(Exception):
    """No kernel can stand in for a field. The message says why, as a clause."""


class LayeredField(nn.ModuleList, ABC):
    """A field whose modules follow one another."""

    @property
    @abstractmethod
    def keeps_samples_apart(self) -> bool:
        """Whether its layers are known to give each sample a slope that depends on no other."""

    @abstractmethod
    def describe(self, channels: int) -> tuple[Layer, ...]:
        """Its layers in the order of its parameters, for a state with that many `channels`.

        Raises:
            UnsupportedFieldError: It computes something that `Layer` cannot say.
        """

    def altered_reason(self) -> str | None:
        """Why it may compute something other than it describes, or None if it does not."""
        return (
            "the field has hooks, which the fused kernels would skip" if has_hooks(self) else None
        )

    def unsupported_state_reason(self, state: Tensor) -> str | None:
        """Why no compiled kernel can apply this field to `state`, or None if one can."""
        if any(tensor.dtype != torch.float32 for tensor in (state, *self.parameters())):
            return "the kernels compute in float32"
        if any(parameter.device != state.device for parameter in self.parameters()):
            return "the field and the state are on different devices"
        return None


def activation_layers(name: str, channels: int) -> list[Layer]:
    return [] if name == "none" else [Layer(Kind.ACTIVATE, channels, channels, name)]


def has_hooks(field: nn.Module) -> bool:
    return any(module._forward_hooks or module._forward_pre_hooks for module in field.modules())
