"""The tensors that custom layers hold beside their weights, such as a running mean.

No sampler moves them, yet predictions depend on them: they may be random, differ between chains,
and change at every step. So each draw and each checkpoint holds them too.
"""

from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from bnode.models.network.layers.ode import OdeBlock
from bnode.spec.dataset import Shape


class Buffers:
    """The buffers within a module that is already on its device. Built-in layers have none."""

    def __init__(
        self, root: nn.Module, prefix: str = "", only: Container[str] | None = None
    ) -> None:
        # A layer may put a new tensor in a buffer's place, so each is looked up at every use.
        places = {
            f"{path}.{key}".lstrip("."): (module, key)
            for path, module in root.named_modules(prefix=prefix)
            if not isinstance(module, OdeBlock)  # Its buffer only counts the solver's steps.
            for key, buffer in module.named_buffers(recurse=False)
            if buffer.numel() and buffer.layout == torch.strided
        }
        self._places = {name: it for name, it in places.items() if only is None or name in only}
        for module, key in self._places.values():  # An expanded tensor cannot be written to.
            setattr(module, key, getattr(module, key).contiguous())
        self._before_step: dict[str, Tensor] = {}

    def tensors(self) -> dict[str, Tensor]:
        """Views of the present values, by name. A complex buffer gains a last axis of two."""
        found = ((name, getattr(*place).detach()) for name, place in self._places.items())
        return {name: torch.view_as_real(it) if it.is_complex() else it for name, it in found}

    def shapes(self) -> dict[str, Shape]:
        return {name: tuple(buffer.shape) for name, buffer in self.tensors().items()}

    def appended_to(self, weights: Tensor) -> Tensor:
        """A whole draw: the flat weights, and after them the buffers in the weights' type."""
        parts = [buffer.flatten().to(weights.dtype) for buffer in self.tensors().values()]
        return torch.cat([weights, *parts]) if parts else weights

    def load(self, draw: Mapping[str, Any]) -> None:
        """Takes those that a stored draw holds, as arrays or tensors in the weights' type."""
        for name, buffer in self.tensors().items():
            if name in draw:
                stored = torch.asarray(draw[name], copy=True).to(buffer.device)
                # A constant that is too exact for float32 keeps the digits that it was built with.
                buffer.copy_(
                    torch.where(buffer.to(stored.dtype) == stored, buffer, stored.to(buffer.dtype))
                )

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        """Takes exact values, such as copies of what `tensors` gave."""
        buffers = self.tensors()
        for name, saved in snapshot.items():
            buffers[name].copy_(saved)

    def begin_step(self) -> None:
        """Call it before a step's forward pass, which may change the buffers."""
        if self._places:
            self._before_step = {name: buffer.clone() for name, buffer in self.tensors().items()}

    def end_step(self, applied: Tensor) -> None:
        """Undoes the changes of a step that is not applied, without waiting for the device."""
        if self._places:
            for name, buffer in self.tensors().items():
                torch.where(applied.squeeze(), buffer, self._before_step[name], out=buffer)
