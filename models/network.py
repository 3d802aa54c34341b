"""The whole network: raw inputs in, logits out."""

import torch
from torch import Generator, Tensor, nn

from bnode.models.layers import build_layers
from bnode.models.ode import OdeBlock
from bnode.solvers import SolverError
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.job import Model


class Network(nn.Module):
    """Its parameter names, such as `layers.7.field.0.weight`, are part of the stored formats."""

    gain: Tensor
    shift: Tensor

    def __init__(self, model: Model, input_shape: Shape, scaling: Scaling) -> None:
        super().__init__()
        # Layers draw first weights from the global generator, which belongs to the caller.
        with torch.random.fork_rng(devices=[]):
            self.layers = nn.ModuleList(build_layers(model.layers, input_shape))
        per_channel = (-1, *[1] * (len(input_shape) - 1))
        gain = 1 / torch.tensor(scaling.deviation).reshape(per_channel)
        shift = -gain * torch.tensor(scaling.mean).reshape(per_channel)
        self.register_buffer("gain", gain, persistent=False)
        self.register_buffer("shift", shift, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        values = torch.addcmul(self.shift, inputs, self.gain)
        for index, layer in enumerate(self.layers):
            try:
                values = layer(values)
            except SolverError as error:
                error.layer = _place_in_spec(index)
                raise
        return values

    def initialise(self, generator: Generator) -> None:
        """Glorot-uniform weights and zero biases."""
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter, generator=generator)
            else:
                nn.init.zeros_(parameter)

    def ode_blocks(self) -> dict[str, OdeBlock]:
        return {
            _place_in_spec(index): layer
            for index, layer in enumerate(self.layers)
            if isinstance(layer, OdeBlock)
        }


def _place_in_spec(index: int) -> str:
    return f"model.layers[{index}]"
