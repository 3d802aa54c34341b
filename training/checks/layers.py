"""Runs a layer forward and backward on a device, against the CPU in float64."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.layers.simple import Dropout
from bnode.models.network.network import Network
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.network.layers import Layer
from bnode.spec.network.layers.registry import layer_class
from bnode.spec.network.model import Architecture

BATCH = 6
# Far above float32's rounding and the examples' solver tolerance, far below any real fault.
TOLERANCE = 2e-3

FUSED_SHAPE = 2, 9, 8
FUSED_LAYERS = [
    *[{"type": "conv", "channels": 3, "kernel": 3, "padding": 1}, {"type": "max_pool", "size": 2}]
    * 2,
    {"type": "flatten"},
    {"type": "ode", "field": [{"type": "dense", "units": 12}], "solver": {"step_size": 0.5}},
    {"type": "dense", "units": 3},
]


def examples_of(layer_type: str) -> Iterator[tuple[Layer, Shape]]:
    # A softmax is never run as a layer: the likelihood takes it over.
    kind = layer_class(layer_type)
    for keys, shape in () if layer_type == "softmax" else kind.examples:
        yield kind.model_validate({"type": layer_type} | keys), shape


def disagreement(layer: Layer, shape: Shape, device: torch.device) -> float:
    """The largest relative error of the output and of any gradient. NaN if one is not finite."""
    network = Network([layer], shape, Scaling.none(shape[0])).eval()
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
    return _largest_error(found, _results(reference, inputs.double(), direction.double()))


def fused_disagreement(device: torch.device) -> float:
    """The same, for the loss of a network in which every layer runs with another or compiled."""
    layers = Architecture.model_validate({"layers": FUSED_LAYERS}).layers
    network = Network(layers, FUSED_SHAPE, Scaling.none(FUSED_SHAPE[0]))
    reference, labels = copy.deepcopy(network).double(), torch.arange(BATCH) % 3
    inputs = torch.randn(BATCH, *FUSED_SHAPE, generator=torch.Generator().manual_seed(0))
    loss = FusedNetwork(network.to(device)).mean_loss(inputs.to(device), labels.to(device), None)
    expected = reference.likelihood.mean_loss(reference(inputs.double()), labels)
    return _largest_error(
        [loss.detach(), *torch.autograd.grad(loss, list(network.parameters()))],
        [expected.detach(), *torch.autograd.grad(expected, list(reference.parameters()))],
    )


def _largest_error(found: list[Tensor], expected: list[Tensor]) -> float:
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
