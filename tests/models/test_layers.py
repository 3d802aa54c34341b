"""The contract that every layer inherits through its `examples`, and what is special to some."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from bnode.models import build
from bnode.solvers import StepLimitError
from bnode.spec.network.layers import trace
from bnode.spec.network.layers.registry import BUILT_IN
from bnode.spec.section import SpecError
from bnode.training.checks.layers import TOLERANCE, disagreement, examples_of
from tests.devices import ON_EACH_DEVICE

EXAMPLES = pytest.mark.parametrize(
    ("layer", "shape"),
    [pytest.param(*example, id=name) for name in BUILT_IN for example in examples_of(name)],
)
TANH = {"type": "dense", "units": 8, "activation": "tanh"}


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_every_layer_that_can_stand_alone_has_an_example():
    assert {name for name in BUILT_IN if not list(examples_of(name))} == {"softmax", "time"}


@EXAMPLES
def test_a_layer_has_the_shape_and_the_parameters_that_its_spec_says(layer, shape):
    network = build([layer.model_dump()], shape)
    assert network(noise(2, *shape)).shape == (2, *layer.output_shape(shape))
    promised = sum(
        part.layer.parameter_count(part.input_shape) for part in trace([layer], shape, "")
    )
    assert sum(weight.numel() for weight in network.parameters()) == promised


@EXAMPLES
def test_a_layer_treats_each_example_alone(layer, shape):
    network, batch = build([layer.model_dump()], shape), noise(3, *shape)
    torch.testing.assert_close(network(batch[:1]), network(batch)[:1], rtol=1e-4, atol=1e-4)


@EXAMPLES
@ON_EACH_DEVICE
def test_a_layer_matches_float64_forward_and_backward(layer, shape, device):
    assert disagreement(layer, shape, torch.device(device)) < TOLERANCE


SIDES = st.integers(1, 4) | st.lists(st.integers(1, 4), min_size=2, max_size=2)
WINDOWS = {"stride": SIDES, "padding": st.integers(0, 2) | st.just("same")}
CONVS = {"type": st.just("conv"), "channels": st.sampled_from([2, 3]), "kernel": SIDES}


@given(
    st.fixed_dictionaries(CONVS, optional=WINDOWS | {"dilation": SIDES, "groups": st.just(2)})
    | st.fixed_dictionaries(
        {"type": st.sampled_from(["max_pool", "avg_pool"]), "size": SIDES}, optional=WINDOWS
    ),
    st.tuples(st.sampled_from([2, 3]), st.integers(1, 9), st.integers(1, 9)),
)
def test_any_window_that_the_spec_accepts_gives_the_shape_that_it_infers(keys, shape):
    try:
        network = build([keys], shape)
    except SpecError:
        return
    inferred = BUILT_IN[keys["type"]].model_validate(keys).output_shape(shape)
    assert network(noise(1, *shape)).shape[1:] == inferred


def test_padding_does_not_count_in_a_pool():
    for kind in ("max_pool", "avg_pool"):
        pool = build([{"type": kind, "size": 3, "stride": 1, "padding": "same"}], [1, 4, 4])
        assert (pool(torch.full((1, 1, 4, 4), -2.0)) == -2).all()


def test_a_norm_starts_as_plain_standardisation_though_its_weights_are_zero():
    norm, values = build([{"type": "layer_norm"}], [3, 4, 5]), 7 + 3 * noise(2, 3, 4, 5)
    assert not any(weight.any() for weight in norm.parameters())
    torch.testing.assert_close(norm(values), functional.layer_norm(values, [3, 4, 5]))


def test_augmenting_appends_zeros_and_a_residual_block_adds_its_input():
    values = noise(2, 8)
    augmented = build([{"type": "augment", "size": 3}], [8])(values)
    assert torch.equal(augmented, torch.cat([values, torch.zeros(2, 3)], dim=1))
    block = build([{"type": "residual", "layers": [{"type": "tanh"}], "activation": "relu"}], [8])
    torch.testing.assert_close(block(values), (values + values.tanh()).relu())


def test_time_reaches_a_layer_inside_a_residual_block_inside_a_field():
    # |(0, t)| is t, so dy/dt = t + 0 and y rises by (3² − 1²) / 2.
    zero = {"type": "dense", "units": 1}
    clock = {"type": "residual", "layers": [{"type": "time"}, {"type": "slice_norm"}]}
    network = build([{"type": "ode", "time_span": [1, 3], "field": [zero, clock]}], [1])
    network.layers[0].field[0].weight.detach().zero_()
    assert network(torch.ones(2, 1)).tolist() == [[pytest.approx(5)]] * 2


def test_dropout_in_a_field_keeps_one_mask_so_the_solve_costs_no_more():
    network = build([{"type": "ode", "field": [TANH, {"type": "dropout", "rate": 0.5}]}], [8])
    (block,), values = network.ode_blocks().values(), noise(32, 8)
    plain, plain_calls = network(values), block.last_counts[0].float().mean()
    dropped = network(values, torch.Generator().manual_seed(0))
    assert block.last_counts[0].float().mean() < 1.5 * plain_calls
    assert torch.equal(dropped == values, block.field[1].mask == 0)
    assert torch.equal(network(values), plain)


def test_a_failed_solve_within_a_block_names_its_place():
    inner = {"type": "ode", "field": [TANH], "solver": {"max_steps": 1}}
    with pytest.raises(StepLimitError, match=r"model\.layers\[1\]\.layers\[0\]"):
        build([TANH, {"type": "residual", "layers": [inner]}], [8])(noise(2, 8))
