"""Every engine steps with the tableau that it is given, or says why it cannot."""

import sys

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from bnode.solvers import solve
from bnode.solvers.engines import ENGINES
from bnode.solvers.engines.fused.vector.plan import plan_field
from bnode.solvers.options import Options
from bnode.solvers.problem import Problem
from bnode.solvers.runtime.nvrtc import kernel_image
from bnode.solvers.span import Span
from tests.solvers.fields import (
    GPU,
    SHAPES,
    assert_all_close,
    gradients,
    noise,
    random_field,
    relative_error,
    rotated,
    rotation,
)
from tests.solvers.tableaus import BS3, DP5, EIGHT_STAGES, QUINTIC_OUTPUT, RK4

COMPILED = ["numba", pytest.param("fused", marks=pytest.mark.gpu)]


def run_on(name, field, y0, times, **options):
    engine = next(engine for engine in ENGINES if engine.name == name)
    device = GPU if name == "fused" else "cpu"
    problem = Problem(field.to(device), y0.to(device), Span.through(times), Options(**options))
    assert engine.unsupported_reason(problem) is None
    return engine.solve(problem)


@pytest.mark.parametrize("tableau", [BS3, RK4, DP5, EIGHT_STAGES], ids=lambda each: each.name)
def test_the_plain_engine_has_the_tableaus_order(tableau):
    def error(count):
        y0, options = torch.ones(1).double(), {"method": tableau, "step_size": 2 / count}
        solution = solve(lambda t, y: y * t.cos(), y0, [0, 2], **options)
        assert solution.accepted_steps.item() == count
        return abs(solution.ys[-1].item() - np.exp(np.sin(2)))

    assert np.log2(error(40) / error(80)) == pytest.approx(tableau.order, abs=0.2)


@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_engine_has_the_tableaus_order(name):
    y0, errors = noise(3, 2), []
    for count in (8, 16, 32):
        outcome = run_on(name, rotation(), y0, [0, 2], method=BS3, step_size=2 / count)
        assert outcome.nfe.tolist() == [1 + 3 * count] * 3
        errors.append(relative_error(outcome.ys[-1], rotated(y0, 2)))
    assert -np.diff(np.log2(errors)) == pytest.approx([3, 3], abs=0.1)


@pytest.mark.parametrize(("tableau", "peer"), [(BS3, "RK23"), (DP5, "RK45")], ids=["bs3", "dp5"])
def test_a_step_is_scipys_step_of_the_same_method(tableau, peer):
    ys = solve(lambda t, y: -(y**2), torch.ones(1).double(), [0, 0.5], method=tableau, step_size=1)
    expected = solve_ivp(lambda t, y: -(y**2), [0, 0.5], [1.0], peer, first_step=0.5, atol=1)
    assert ys.ys[-1].item() == pytest.approx(expected.y[0, 1], abs=1e-14)


def test_adaptive_steps_and_dense_output_suit_the_tableaus_order():
    y0, times = noise(1, 2).double(), [0, 0.7, 3]
    loose, tight = (
        solve(rotation().double(), y0, times, method=BS3, rtol=tolerance, atol=tolerance)
        for tolerance in (1e-4, 1e-7)
    )
    assert_all_close(tight.ys, [rotated(y0, time) for time in times], 1e-5)
    assert np.log(1e3) / np.log(tight.nfe.item() / loose.nfe.item()) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_engine_takes_the_plain_engines_steps_and_has_its_gradients(name):
    """The field is linear, as a kink would make its gradient depend on where the steps fall."""
    field, y0 = random_field((5, 16, 5), ("none", "none"), False), noise(4, 5).requires_grad_()
    results = []
    for engine in ("torch", name):
        outcome = run_on(engine, field, y0, [1, 0], method=BS3, rtol=1e-2, atol=1e-2)
        found = outcome.ys, *gradients(outcome.ys, y0, field)
        results.append((outcome.nfe.tolist(), found))
    (expected_calls, expected), (calls, actual) = results
    assert calls == expected_calls
    assert_all_close(actual, expected, 1e-4)


@pytest.mark.gpu
def test_the_fused_engine_interpolates_with_the_tableaus_dense_output():
    field, y0 = random_field(), noise(3, 3).requires_grad_()
    results = []
    for engine in ("torch", "fused"):
        ys = run_on(engine, field, y0, [0, 0.2, 0.7, 1], method=BS3, step_size=0.5).ys
        results.append((ys, *gradients(ys, y0, field)))
    assert_all_close(*results, 1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
def test_the_fused_kernels_compile_with_another_tableau():
    usual, other = plan_field(*SHAPES["scalar"]), plan_field(*SHAPES["scalar"], tableau=BS3)
    assert b"solve_backward" in kernel_image(other, 90)
    assert kernel_image(other, 90) != kernel_image(usual, 90)


@pytest.mark.parametrize(
    ("tableau", "reason"), [(EIGHT_STAGES, "long has 8 stages"), (QUINTIC_OUTPUT, "degree 5")]
)
def test_a_tableau_beyond_the_fused_kernels_runs_on_torch_and_says_why(tableau, reason):
    solution = solve(random_field(), noise(2, 3), [0, 0.1], method=tableau)
    assert solution.engine == "torch"
    assert reason in solution.engine_reason
    with pytest.raises(ValueError, match=f"Cannot use engine 'fused'.*{reason}"):
        solve(random_field(), noise(2, 3), [0, 0.1], method=tableau, engine="fused")


def test_a_tableau_has_the_limits_of_steps_per_sample():
    with pytest.raises(ValueError, match="has no bs3: use dopri5"):
        solve(random_field(), noise(2, 3), [0, 1], method=BS3, adjoint="backsolve")
    with pytest.raises(ValueError, match="mixes samples"):
        solve(lambda t, y: y.flip(0), torch.ones(2), [0, 1], method=BS3)
