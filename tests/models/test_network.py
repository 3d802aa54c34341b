import math

import pytest
import torch

from bnode.models.network.network import Network
from bnode.solvers import StepLimitError
from bnode.spec.dataset import Scaling
from bnode.spec.network.layers import infer_shapes
from bnode.spec.network.model import Architecture
from bnode.spec.network.presets import ODENET_MODEL, REFERENCE_MODEL

SHAPE = (1, 28, 28)
UNSCALED = Scaling(mean=(0.0,), deviation=(1.0,))
IMAGES = torch.randn(4, *SHAPE, generator=torch.Generator().manual_seed(1))
CONV_FIELD = [{"type": "conv", "channels": 1, "kernel": 3, "padding": 1, "activation": "tanh"}]
DENSE_FIELD = [{"type": "dense", "units": 16, "activation": "tanh"}]


def built(model, scaling=UNSCALED):
    return Network(Architecture.model_validate(model).layers, SHAPE, scaling)


def with_block(field, **options):
    block, flatten = {"type": "ode", "field": field, **options}, {"type": "flatten"}
    middle = [block, flatten] if field is CONV_FIELD else [flatten, block]
    return {"layers": [{"type": "max_pool", "size": 7}, *middle, {"type": "dense", "units": 10}]}


MODELS = {
    "reference": REFERENCE_MODEL,
    "odenet": ODENET_MODEL,
    "conv field with time": with_block(CONV_FIELD, time_input=True),
    "dense field with time": with_block(DENSE_FIELD, time_input=True),
    "backward in time": with_block(DENSE_FIELD, time_span=[1, 0]),
    "checkpointed": with_block(DENSE_FIELD, solver={"checkpoint": True}),
    "rk4": with_block(DENSE_FIELD, solver={"method": "rk4", "step_size": 0.5}),
    "backsolve": with_block(DENSE_FIELD, solver={"method": "dopri5", "adjoint": "backsolve"}),
}


def test_the_reference_model_has_99690_parameters_none_of_them_shared():
    network = built(REFERENCE_MODEL)
    assert sum(weight.numel() for weight in network.parameters()) == 99_690
    first, second = (block.field[0].weight for block in network.ode_blocks().values())
    assert not torch.equal(first, second)


def test_weights_start_glorot_uniform_and_biases_at_zero():
    for name, weight in built(REFERENCE_MODEL).state_dict().items():
        if name.endswith("bias"):
            assert not weight.any()
            continue
        bound = math.sqrt(6 / ((weight.shape[0] + weight.shape[1]) * weight[0, 0].numel()))
        assert 0.95 * bound < weight.abs().max() <= bound
        relative_error = math.sqrt(0.8 / weight.numel())
        assert weight.square().mean() == pytest.approx(bound**2 / 3, rel=4 * relative_error)


@pytest.mark.parametrize("name", MODELS)
def test_every_weight_gets_a_gradient(name):
    network = built(MODELS[name])
    network.likelihood.mean_loss(network(IMAGES), torch.arange(4)).backward()
    for weight_name, weight in network.named_parameters():
        assert 0 < weight.grad.norm() < math.inf, weight_name


@pytest.mark.parametrize("name", MODELS)
def test_each_layer_makes_the_shape_that_the_spec_infers(name):
    shapes = infer_shapes(Architecture.model_validate(MODELS[name]).layers, SHAPE, "layers")
    values = IMAGES
    for layer, shape in zip(built(MODELS[name]).layers, shapes[1:], strict=True):
        values = layer(values)
        assert values.shape[1:] == shape


def test_a_prediction_is_the_same_alone_or_in_a_batch():
    network = built(REFERENCE_MODEL)
    torch.testing.assert_close(network(IMAGES[:1]), network(IMAGES)[:1], rtol=1e-4, atol=1e-4)


def test_the_network_scales_raw_bytes_itself():
    pixels, model = (IMAGES.abs() * 50).to(torch.uint8), with_block(DENSE_FIELD)
    scaled = built(model, Scaling(mean=(32.0,), deviation=(64.0,)))
    torch.testing.assert_close(scaled(pixels), built(model)((pixels.float() - 32) / 64))


def test_building_a_network_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    built(REFERENCE_MODEL)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_failed_solve_names_its_layer():
    with pytest.raises(StepLimitError, match=r"model\.layers\[2\]"):
        built(with_block(DENSE_FIELD, solver={"max_steps": 1}))(IMAGES)
