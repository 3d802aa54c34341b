"""Runs a layer forward and backward on a device, against the CPU in float64."""

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.layers.simple import Dropout
from bnode.models.network.network import Network
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.document import Document
from bnode.spec.network.layers import Layer
from bnode.spec.network.layers.registry import layer_class
from bnode.spec.network.model import Architecture

BATCH = 6
# Far above float32's rounding and the examples' solver tolerance, far below any real fault.
TOLERANCE = 2e-3

# The same for the digits of TF32.
ROUNDED_TOLERANCE = 2e-2

FUSED_SHAPE = 2, 9, 8
FUSED_LAYERS: list[Document] = [
    *[{"type": "conv", "channels": 3, "kernel": 3, "padding": 1}, {"type": "max_pool", "size": 2}]
    * 2,
    {"type": "flatten"},
    {"type": "ode", "field": [{"type": "dense", "units": 12}], "solver": {"step_size": 0.5}},
    {"type": "dense", "units": 3},
]
_CONV = {"type": "conv", "channels": 16, "kernel": 3, "padding": 1, "activation": "tanh"}
_FIELD = [{"type": "group_norm", "groups": 4}, {"type": "time"}, _CONV]
# While a job samples, cuDNN and the fused engine may round the operands of these convolutions.
ROUNDED_LAYERS: list[Document] = [
    *(_CONV, _CONV, {"type": "ode", "field": _FIELD}),
    *({"type": "global_mean_pool"}, {"type": "dense", "units": 3}),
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


def fused_disagreement(device: torch.device, layers: Sequence[Document] = FUSED_LAYERS) -> float:
    """The same for a whole network as a job runs it: its loss, gradients and predictions."""
    model = Architecture.model_validate({"layers": layers})
    network = Network(model.layers, FUSED_SHAPE, Scaling.none(FUSED_SHAPE[0]))
    reference, labels = copy.deepcopy(network).double(), torch.arange(BATCH) % 3
    inputs = torch.randn(BATCH, *FUSED_SHAPE, generator=torch.Generator().manual_seed(0))
    fused, outputs = FusedNetwork(network.to(device)), reference(inputs.double())
    loss = fused.mean_loss(inputs.to(device), labels.to(device), None)
    expected = reference.likelihood.mean_loss(outputs, labels)
    with torch.no_grad():
        predicted = fused.outputs(inputs.to(device))
    return _largest_error(
        [predicted, loss.detach(), *torch.autograd.grad(loss, list(network.parameters()))],
        [
            outputs.detach(),
            expected.detach(),
            *torch.autograd.grad(expected, list(reference.parameters())),
        ],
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
