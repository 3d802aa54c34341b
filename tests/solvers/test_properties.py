import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.solvers import DenseField, control, solve
from bnode.solvers.dense import ACTIVATIONS
from bnode.solvers.engines.fused.vector import plan as planning
from bnode.solvers.span import equal_steps

quick = settings(max_examples=30)
lengths = st.floats(1e-3, 3)
signs = st.sampled_from([1, -1])


@st.composite
def field_shapes(draw):
    widths = draw(st.lists(st.integers(1, planning.MAX_WIDTH), min_size=1, max_size=4))
    activations = tuple(draw(st.sampled_from(list(ACTIVATIONS))) for _ in widths)
    return (*widths, widths[0]), activations, draw(st.booleans())


@quick
@given(st.floats(-3, 1), st.floats(-100, 100), lengths, signs, st.floats(0.01, 0.99))
def test_exponentials_are_solved_to_the_tolerance(rate, start, length, sign, fraction):
    times = [start + sign * length * part for part in (0, fraction, 1)]
    ys = solve(lambda t, y: rate * y, torch.ones(1).double(), times, rtol=1e-6, atol=1e-12).ys
    exact = [math.exp(rate * (time - start)) for time in times]
    assert ys.flatten().tolist() == pytest.approx(exact, rel=5e-5)


@quick
@given(st.lists(st.floats(-5, 5), min_size=4, max_size=4), st.floats(0.01, 0.99))
def test_one_step_and_its_dense_output_are_exact_for_quartics(coefficients, time):
    def field(t, y):
        return sum(c * (power + 1) * t**power for power, c in enumerate(coefficients))

    ys = solve(field, torch.zeros(1).double(), [0, time, 1], step_size=1).ys
    exact = [sum(c * t ** (power + 1) for power, c in enumerate(coefficients)) for t in (time, 1)]
    assert ys[1:, 0].tolist() == pytest.approx(exact, abs=1e-11)


@quick
@given(st.floats(-10, 10), lengths, signs, st.integers(1, 40))
def test_fixed_steps_leave_no_sliver_in_float32(start, length, sign, count):
    times = [start, start + sign * length]
    solution = solve(lambda t, y: -y, torch.ones(1), times, step_size=length / count)
    assert solution.accepted_steps.item() == count


@given(st.floats(1e-6, 1e6), st.floats(1e-3, 1e3))
def test_equal_steps_are_the_fewest_that_are_short_enough(length, step_size):
    count = equal_steps(length, step_size)
    assert (count - 1) * step_size < length <= count * step_size * (1 + 1e-8)


@given(st.lists(st.floats(min_value=0, width=32) | st.just(math.nan), min_size=1, max_size=5))
def test_the_controller_shrinks_after_a_rejection_and_stays_in_bounds(errors):
    controller = control.AdaptiveController(1.0, 1e-3, 1e-6, order=5)
    for error in errors:
        accept, size = controller.judge(torch.zeros(1), torch.ones(1), torch.tensor([error]))
        assert accept.item() == (error <= 1)
        assert control.MIN_FACTOR <= size.item() <= (control.MAX_FACTOR if accept else 0.9)


@given(field_shapes())
def test_a_plan_covers_every_weight_once(shape):
    plan = planning.plan_field(*shape)
    matrices = [layer.forward for layer in plan.layers]
    matrices += [layer.transposed for layer in plan.layers]
    packed_at = 0
    for matrix in matrices:
        assert planning.WARP % matrix.lanes == 0
        assert matrix.rows * matrix.lanes <= plan.threads
        assert 4 * matrix.lanes * (matrix.quads - 1) < matrix.columns
        assert matrix.columns <= 4 * matrix.lanes * matrix.quads
        assert 0 <= matrix.resident_quads <= matrix.quads
        assert matrix.packed_at == packed_at
        packed_at += matrix.quads * plan.threads
    assert plan.packed_quads == packed_at


@given(field_shapes())
def test_one_thread_owns_a_unit_in_both_directions(shape):
    layers = planning.plan_field(*shape).layers
    for before, after in pairwise([layers[-1], *layers]):
        assert before.forward.rows == after.transposed.rows
        assert before.forward.lanes == after.transposed.lanes


@quick
@given(field_shapes())
def test_a_plan_finds_each_weight_where_torch_flattens_it(shape):
    widths, activations, time_input = shape
    plan, offset = planning.plan_field(*shape), 0
    with torch.device("meta"):
        field = DenseField(widths, activations, time_input=time_input)
    for planned, layer in zip(plan.layers, field, strict=True):
        assert (planned.outputs, planned.inputs, planned.weight_at) == (*layer.weight.shape, offset)
        offset += layer.weight.numel() + layer.bias.numel()
    assert plan.parameter_count == offset
