"""The fused layers against the plain network, on the CPU in float64."""

import copy
import sys

import pytest
import torch

from bnode.models import build
from bnode.models.network.fused import gpu_conv_pool
from bnode.models.network.fused.classifier import ClassifierProgram
from bnode.models.network.fused.gpu_conv_pool import ConvPoolProgram
from bnode.models.network.fused.network import FusedNetwork
from bnode.solvers import NonFiniteError
from bnode.solvers.runtime.nvrtc import kernel_image
from tests.devices import ON_EACH_DEVICE
from tests.solvers.fields import assert_all_close, noise

POOL, FLATTEN = {"type": "max_pool", "size": 2}, {"type": "flatten"}


def conv(channels, kernel=3, padding=1, activation="relu", **keys):
    sizes = {"channels": channels, "kernel": kernel, "padding": padding}
    return {"type": "conv", "activation": activation} | sizes | keys


def head(units=10, **keys):
    return [FLATTEN, {"type": "dense", "units": units} | keys]


# Between them: filters of 1 to 5, odd and unequal sides, channels on and off the multiples of 4,
# activations that rise and that do not, and 2 to 32 classes.
COVERED = {
    "reference": ((1, 28, 28), [conv(16), POOL, conv(32), POOL, conv(32), POOL, *head()]),
    "colour": ((3, 32, 32), [conv(16), POOL, conv(32), POOL, conv(32), POOL, *head(32)]),
    "ragged": (
        (2, 23, 18),
        [conv(5, 5, 0, "gelu"), POOL, conv(37, 4, 3, "leaky_relu"), POOL, *head(2)],
    ),
    "tiny": ((3, 5, 9), [conv(1, 1, 0, "tanh"), POOL, conv(2, 2, 1, "none"), POOL, *head(3)]),
}
UNCOVERED = {
    "stride": [conv(4, stride=2), POOL],
    "dilation": [conv(4, dilation=2), POOL],
    "groups": [conv(4, groups=2), POOL],
    "oblong": [conv(4, [3, 1]), POOL],
    "wide": [conv(4, 7), POOL],
    "overpadded": [conv(4, 1, 1), POOL],
    "large": [conv(2048), POOL],
    "overlapping": [conv(4), POOL | {"stride": 1}],
    "average": [conv(4), POOL | {"type": "avg_pool"}],
}


def network_and_batch(shape, layers, batch=3):
    network = build(layers, shape)
    for seed, weight in enumerate(network.parameters(), start=1):
        if weight.ndim == 1:
            weight.detach().copy_(noise(len(weight), seed=seed) / 10)
    return network, noise(batch, *shape), torch.arange(batch) % network.shapes[-1][0]


def assert_matches_plain(network, inputs, labels, device, tolerance=2e-5):
    plain = copy.deepcopy(network).double()
    outputs = plain(inputs.double())
    loss = plain.likelihood.mean_loss(outputs, labels)
    expected = outputs, loss, *torch.autograd.grad(3 * loss, list(plain.parameters()))

    fused, inputs = FusedNetwork(network.to(device)), inputs.to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        with torch.no_grad():
            outputs = fused.outputs(inputs)
        loss = fused.mean_loss(inputs, labels.to(device), None)
        found = outputs, loss, *torch.autograd.grad(3 * loss, list(network.parameters()))
    assert_all_close(found, expected, tolerance)
    return fused, loss


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.parametrize(
    ("program", "name"),
    [
        (ConvPoolProgram(16, 14, 14, 32, 3, 1, "relu"), b"conv_pool"),
        (ClassifierProgram(288, 10), b"classifier"),
    ],
)
def test_the_kernels_compile(program, name, architecture):
    image = kernel_image(program, architecture)
    assert name + b"_forward" in image
    assert name + b"_backward" in image


@ON_EACH_DEVICE
@pytest.mark.parametrize("name", COVERED)
def test_outputs_loss_and_gradients_are_the_plain_networks(name, device):
    layers = COVERED[name][1]
    fused, _ = assert_matches_plain(*network_and_batch(*COVERED[name]), device)
    smooth = name in ("ragged", "tiny") and device == "cpu"
    assert len(fused.stages) == len(layers) - layers.count(POOL) + smooth


@ON_EACH_DEVICE
def test_a_block_takes_several_examples_of_a_large_batch(monkeypatch, device):
    monkeypatch.setattr(gpu_conv_pool, "MAX_BLOCKS", 2)
    _, loss = assert_matches_plain(*network_and_batch(*COVERED["ragged"], batch=37), device)
    assert ("MeanLoss" in loss.grad_fn.name()) == (device == "cuda")


@ON_EACH_DEVICE
@pytest.mark.parametrize("name", UNCOVERED)
def test_layers_that_the_kernels_do_not_cover_run_as_they_are(name, device):
    network, *batch = network_and_batch((2, 12, 12), [*UNCOVERED[name], *head(33)])
    fused, loss = assert_matches_plain(network, *batch, device)
    assert list(fused.stages.values()) == list(network.layers)
    assert "MeanLoss" not in loss.grad_fn.name()


@ON_EACH_DEVICE
def test_a_nan_among_the_pixels_reaches_the_loss(device):
    network, inputs, labels = network_and_batch(*COVERED["reference"])
    inputs[1, 0, 5, 5] = torch.nan
    fused = FusedNetwork(network.to(device))
    assert fused.mean_loss(inputs.to(device), labels.to(device), None).isnan()


def ode(*field, span=(0, 1), **solver):
    layers = [{"type": "dense", "units": units, "activation": name} for units, name in field]
    return {"type": "ode", "field": layers, "time_span": list(span), "solver": solver}


@pytest.mark.parametrize(
    "block",
    [
        ode((33, "none"), step_size=0.5),
        ode((64, "relu"), (7, "leaky_relu"), (33, "relu"), step_size=0.3),
        ode((1, "leaky_relu"), (33, "none"), span=(1, -0.5), step_size=0.5),
    ],
    ids=["one-layer", "ragged", "backward"],
)
@pytest.mark.parametrize("batch", [1, 37])
def test_the_compiled_step_is_the_plain_engines(block, batch):
    network, *given = network_and_batch(
        (33,), [{"type": "dense", "units": 33}, block, *head()], batch
    )
    fused, _ = assert_matches_plain(network, *given, "cpu")
    assert fused.stages[1] is not network.layers[1]


@pytest.mark.parametrize(
    ("block", "name", "reason"),
    [
        (ode((5, "relu")), "numba", "NVIDIA GPU"),
        (ode((5, "relu"), engine="torch"), "torch", "it was asked for"),
        (ode((5, "tanh")), "torch", "NVIDIA GPU, and the Numba kernels have no tanh"),
        (ode((5, "relu")) | {"time_input": True}, "torch", "no time_input"),
        (ode((5, "relu"), checkpoint=True), "torch", "checkpointing"),
        (ode((5, "relu"), method="dopri5"), "numba", "NVIDIA GPU"),
        (ode((5, "relu"), method="dopri8"), "torchdiffeq", "dopri8 is one of"),
    ],
)
def test_a_block_names_the_engine_that_runs_it_on_a_cpu(block, name, reason):
    network = build([block], (5,))
    found, why = network.layers[0].engine()
    assert (found, reason in why) == (name, True)
    assert (FusedNetwork(network).stages[0] is network.layers[0]) == (name != "numba")


def test_the_plain_network_keeps_its_second_derivatives():
    network, inputs = build([ode((5, "leaky_relu"))], (5,)), noise(2, 5).requires_grad_()
    (slope,) = torch.autograd.grad(network(inputs).square().sum(), inputs, create_graph=True)
    assert torch.autograd.grad(slope.sum(), inputs)[0].all()


def test_samples_that_arrive_early_leave_the_compiled_step_with_their_results_intact():
    """The field is linear, as a kink would make its gradient depend on where the steps fall."""
    layers = [ode((16, "none"), (5, "none"), span=(0, 4), rtol=1e-5, atol=1e-5), *head()]
    network, inputs, labels = network_and_batch((5,), layers, batch=9)
    inputs *= torch.logspace(-3, 3, 9)[:, None]
    assert_matches_plain(network, inputs, labels, "cpu", tolerance=1e-3)
    calls, _ = network.layers[0].last_counts
    assert len(calls.unique()) > 2


def test_a_failure_in_the_compiled_step_is_named_as_in_the_plain_one():
    network, inputs, _ = network_and_batch((5,), [ode((5, "relu")), *head()])
    network.layers[0].field[0].weight.data[0, 0] = torch.nan
    with pytest.raises(NonFiniteError, match=r"model\.layers\[0\].*parameter 0\.weight"):
        FusedNetwork(network).outputs(inputs)
