"""Runs a layer forward and backward on a device, against the CPU in float64."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from bnode.models.layers.dropout import Dropout
from bnode.models.network import Network
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.layers import Layer
from bnode.spec.layers.registry import layer_class

BATCH = 6
# Far above float32's rounding and the examples' solver tolerance, far below any real fault.
TOLERANCE = 2e-3


def examples_of(layer_type: str) -> Iterator[tuple[Layer, Shape]]:
    # A softmax is never run as a layer: the likelihood takes it over.
    kind = layer_class(layer_type)
    for keys, shape in () if layer_type == "softmax" else kind.examples:
        yield kind.model_validate({"type": layer_type} | keys), shape


def disagreement(layer: Layer, shape: Shape, device: torch.device) -> float:
    """The largest relative error of the output and of any gradient. NaN if one is not finite."""
    network = Network([layer], shape, Scaling.none(shape[0]))
    reference = copy.deepcopy(network).double()
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(BATCH, *shape, generator=generator)
    direction = torch.randn(BATCH, *layer.output_shape(shape), generator=generator)

    noise = torch.Generator(device).manual_seed(0)
    for ours, theirs in zip(network.to(device).modules(), reference.modules(), strict=True):
        if isinstance(ours, Dropout) and isinstance(theirs, Dropout):
            ours.redraw(inputs.to(device), noise)
            theirs.mask = None if ours.mask is None else ours.mask.cpu().double()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = _results(network, inputs.to(device), direction.to(device))
    expected = _results(reference, inputs.double(), direction.double())
    errors = [
        (ours.cpu() - theirs).norm() / theirs.norm().clamp(min=1e-3)
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return float(torch.stack(errors).max())


def _results(network: Network, inputs: Tensor, direction: Tensor) -> list[Tensor]:
    inputs = inputs.detach().requires_grad_()
    outputs = network.layers(inputs)
    gradients = torch.autograd.grad(outputs, [inputs, *network.parameters()], direction)
    return [outputs.detach(), *gradients]
