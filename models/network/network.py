"""The whole network: raw inputs in, the likelihood's arguments out."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn

from bnode.models.network.layers import build_stack
from bnode.models.network.layers.ode import OdeBlock
from bnode.models.network.layers.simple import Conv, Dropout
from bnode.models.network.likelihoods import Categorical, Likelihood, build_likelihood
from bnode.solvers.dense import Dense
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.network.dense import fixed_layers
from bnode.spec.network.job import JobSpec
from bnode.spec.network.layers import Layer, infer_shapes
from bnode.spec.network.tuning import PIECE_EXAMPLES


class Network(nn.Module):
    """Its parameter names, such as `layers.7.field.0.weight`, are part of the stored formats."""

    gain: Tensor
    shift: Tensor

    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Shape,
        scaling: Scaling,
        likelihood: Likelihood | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        # Modules draw their first weights from the global generator, which is the caller's.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.layers = build_stack(layers, input_shape)
            self.layers.apply(_initialise)
        self.shapes = infer_shapes(layers, input_shape, "layers")
        """Of one example, as it enters each layer and as it leaves the last."""
        self.fixed_layers = fixed_layers(layers)
        self.likelihood = likelihood or Categorical()
        per_channel = (-1, *[1] * (len(input_shape) - 1))
        dtype = getattr(torch, scaling.float_type)
        gain = 1 / torch.tensor(scaling.deviation, dtype=dtype).reshape(per_channel)
        shift = -gain * torch.tensor(scaling.mean, dtype=dtype).reshape(per_channel)
        self.register_buffer("gain", gain, persistent=False)
        self.register_buffer("shift", shift, persistent=False)
        self._dropouts = [module for module in self.modules() if isinstance(module, Dropout)]
        for place, block in self.ode_blocks().items():
            block.place = place

    @classmethod
    def of_job(
        cls,
        spec: JobSpec,
        input_shape: Shape,
        scaling: Scaling,
        target_scaling: Scaling | None,
        seed: int = 0,
    ) -> "Network":
        layers = spec.model.without_folded_activation(spec.likelihood)
        likelihood = build_likelihood(spec.likelihood, target_scaling)
        return cls(layers, input_shape, scaling, likelihood, seed)

    def forward(self, inputs: Tensor, generator: Generator | None = None) -> Tensor:
        """Dropout acts only if there is a generator."""
        outputs: Tensor = self.layers(self.prepare(inputs, generator))
        return outputs

    def prepare(self, inputs: Tensor, generator: Generator | None) -> Tensor:
        """Scales a batch for the first layer, and draws its dropout masks."""
        values = torch.addcmul(self.shift, inputs, self.gain)
        if values.dtype == torch.float64:  # Once centred, they lose nothing in the weights' type.
            values = values.to(next(self.parameters(), self.gain).dtype)
        for dropout in self._dropouts:
            dropout.redraw(values, generator)
        return values

    def features(self, inputs: Any) -> Tensor:
        """An array of examples, scaled and through the first layers that only pool and flatten.

        It is read a piece at a time, as it may be on the disk.
        """
        pieces = []
        for first in range(0, len(inputs), PIECE_EXAMPLES):
            piece = torch.tensor(inputs[first : first + PIECE_EXAMPLES], device=self.gain.device)
            values = self.prepare(piece, None)
            for layer in list(self.layers)[: self.fixed_layers]:
                values = layer(values)
            pieces.append(values)
        return torch.cat(pieces)

    def ode_blocks(self) -> dict[str, OdeBlock]:
        return {
            place_in_spec(name): module
            for name, module in self.named_modules()
            if isinstance(module, OdeBlock)
        }


def place_in_spec(module_name: str) -> str:
    """`layers.7.field.0` is `model.layers[7].field[0]`."""
    return "model." + re.sub(r"\.(\d+)", r"[\1]", module_name)


def _initialise(module: nn.Module) -> None:
    if isinstance(module, Conv | Dense) and module.bias is not None:
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
