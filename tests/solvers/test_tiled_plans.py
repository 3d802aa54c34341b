"""Which fields the tiled kernels take, and that their plans fit. No GPU is needed."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.models.network.layers import build_stack
from bnode.solvers.engines.fused.tiled.plan import plan_field
from bnode.solvers.engines.fused.tiled.tiles import NARROW, Tile
from bnode.solvers.layered import UnsupportedFieldError
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.spec.network.model import Architecture
from tests.solvers.layered_fields import FIELDS, TIME, conv, dense, norm

TURING_BYTES, HOPPER_BYTES = 64 << 10, 227 << 10


def plan_of(shape, layers, shared_bytes=HOPPER_BYTES):
    model = Architecture.model_validate({"layers": [{"type": "ode", "field": layers}]})
    field = build_stack(model.layers, shape)[0].field
    given = field.describe(shape[0]), shape[1:], TSIT5, shared_bytes
    return field, plan_field(*given, taped=True, exact=False)


@pytest.mark.parametrize("name", FIELDS)
def test_a_plan_has_a_gradient_for_every_parameter(name):
    field, plan = plan_of(*FIELDS[name])
    assert plan.totals.parameters == len(list(field.parameters()))
    assert plan.totals.weights + plan.totals.sums == sum(it.numel() for it in field.parameters())


def test_the_odenet_fits_the_smallest_card_and_a_larger_image_does_not():
    _, plan = plan_of(*FIELDS["odenet"], TURING_BYTES)
    assert max(plan.shared_bytes, plan.gradient_shared_bytes) < TURING_BYTES
    with pytest.raises(UnsupportedFieldError, match="16,384 values do not fit"):
        plan_of(*FIELDS["large"], TURING_BYTES)


@pytest.mark.parametrize(
    ("shape", "layers", "reason"),
    [
        ((64, 28, 28), [conv(64)], "50,176 values do not fit"),
        ((4, 9, 9), [conv(4, kernel=9)], "windows of 7"),
        ((4, 5, 5), [conv(4, groups=2)], "one group"),
        ((4, 5, 5), [conv(4, padding=2), conv(4, padding=0)], "keep the size"),
        ((3, 5, 5), [TIME, norm(2), conv(3)], "only a product can read the time"),
        ((4, 5, 5), [conv(4), {"type": "dropout", "rate": 0.1}], "no Dropout layer"),
        ((4, 5, 5), [norm(2)], "no convolution or dense layer"),
        ((4,), [dense(4), {"type": "layer_norm"}], "images only"),
        ((4,), [dense(4, "tanh")] * 13, "24 layers"),
    ],
)
def test_a_field_that_the_kernels_do_not_cover_is_refused_with_the_reason(shape, layers, reason):
    with pytest.raises(UnsupportedFieldError, match=reason):
        plan_of(shape, layers)


@given(st.integers(1, 2000), st.integers(1, 1100), st.sampled_from([1, 2, 4, 8, 16]))
def test_a_tile_covers_its_layer_with_all_its_warps(channels, columns, warps):
    tile = Tile.best(channels, columns, warps)
    assert tile.warps_down * tile.warps_across == warps
    assert tile.padded_channels >= channels
    assert NARROW * tile.wide * tile.warps_across >= columns
    assert tile.values >= math.ceil(channels * columns / (32 * warps))
