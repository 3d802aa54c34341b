"""The kernels against the plain engine, which runs on the CPU and so cannot use TF32."""

import pytest
import torch

from bnode.solvers import solve
from bnode.solvers.engines.fused import engine
from bnode.solvers.engines.fused.vector.launches import VectorLauncher
from bnode.solvers.options import Options
from bnode.solvers.problem import Problem
from bnode.solvers.runtime.cuda import load_kernels
from bnode.solvers.span import Span
from tests.solvers.fields import (
    GPU,
    SHAPES,
    assert_all_close,
    gradients,
    noise,
    random_field,
    rotation,
)
from tests.solvers.replay import record, replay

pytestmark = pytest.mark.gpu

# On the same steps only rounding differs: float32's 1.2e-7, times Tsit5's coefficients of up to 13,
# over some tens of field calls. An indexing mistake shows at 1e-2 or more.
ROUNDING = 2e-5
# The dense output's polynomials have coefficients of up to 88, which nearly cancel.
DENSE_ROUNDING = 1e-4


def launcher_of(field, times=(0, 1), **settings):
    y0 = torch.zeros(1, field.widths[0], device=GPU)
    return engine.launcher_for(Problem(field, y0, Span.through(times), Options(**settings)), 40)


def fused_meshes(field, y0, times, **settings):
    """The ends of each sample's accepted steps. The kernel takes the same ones at every run."""
    _, taped = launcher_of(field, times, **settings).forward(y0.detach(), *field.parameters())
    steps = taped.counts[1].tolist()
    return [mesh[: count + 1].tolist() for mesh, count in zip(taped.mesh, steps, strict=True)]


def results(field, y0, times, **options):
    ys = solve(field, y0, times, **options).ys
    return ys, *gradients(ys, y0, field)


@pytest.mark.parametrize("times", [[0, 1], [0.5, 0.45, 0.4, -0.5]], ids=["ends", "dense-backward"])
@pytest.mark.parametrize("shape", SHAPES)
def test_outputs_and_gradients_match_float64_autograd_on_the_same_steps(shape, times):
    field = random_field(*SHAPES[shape]).to(GPU)
    y0 = noise(3, field.widths[0]).to(GPU).requires_grad_()
    expected = replay(field, y0, times, fused_meshes(field, y0, times))
    tolerance = ROUNDING if len(times) == 2 else DENSE_ROUNDING
    assert_all_close(results(field, y0, times, engine="fused"), expected, tolerance)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernel_chooses_steps_as_the_plain_engine_does(shape):
    """Rounding in an error estimate moves later steps a little, and can flip one decision."""
    field, y0 = random_field(*SHAPES[shape]), noise(3, SHAPES[shape][0][0])
    with torch.no_grad():
        expected = solve(field, y0, [0, 2], rtol=1e-4, atol=1e-4, engine="torch")
        actual = solve(field.to(GPU), y0.to(GPU), [0, 2], rtol=1e-4, atol=1e-4, engine="fused")
    assert (actual.accepted_steps.cpu() - expected.accepted_steps).abs().max() <= 1
    assert (actual.rejected_steps.cpu() - expected.rejected_steps).abs().max() <= 1
    assert_all_close(actual.ys, expected.ys, 2e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_solve_without_a_tape_gives_what_one_with_a_tape_does(shape):
    field, times = random_field(*SHAPES[shape]).to(GPU), [0, 0.2, 1]
    y0 = noise(3, field.widths[0]).to(GPU)
    taped = solve(field, y0, times, step_size=0.5, engine="fused").ys
    with torch.no_grad():
        untaped = solve(field, y0, times, step_size=0.5, engine="fused").ys
    assert taped.requires_grad
    assert_all_close(untaped, taped.detach(), DENSE_ROUNDING)


def test_the_kernels_controller_is_the_plain_engines():
    """Error estimates here stand far above rounding, so the step sizes themselves must agree."""
    field, y0, loose = random_field(gain=4.0), noise(4, 3), {"rtol": 0.03, "atol": 0.03}
    outcome, expected = record(field, y0, [0, 1], **loose)
    assert outcome.rejected_steps.any()
    actual = fused_meshes(field.to(GPU), y0.to(GPU), [0, 1], **loose)
    assert actual == [pytest.approx(mesh, rel=5e-3) for mesh in expected]


@pytest.mark.parametrize("crowded", [False, True], ids=["one-sample", "more-than-resident"])
@pytest.mark.parametrize("shape", ["scalar", "one-layer", "ragged"])
def test_any_batch_size_works(shape, crowded):
    field = random_field(*SHAPES[shape])
    plan = launcher_of(field).plan
    kernels = load_kernels(plan, torch.zeros(1, device=GPU).device)
    resident = kernels.resident_blocks("solve_forward", plan.threads, plan.shared_bytes)
    y0 = noise(resident + 3 if crowded else 1, field.widths[0]).requires_grad_()
    times = [0, 0.2, 0.5]
    expected = results(field.double(), y0.double(), times, step_size=0.5, engine="torch")
    actual = results(field.to(GPU, torch.float32), y0.to(GPU), times, step_size=0.5, engine="fused")
    assert_all_close(actual, expected, DENSE_ROUNDING)


def test_a_solve_that_outgrows_its_tape_is_redone_once(monkeypatch):
    tapes, forward = [], VectorLauncher.forward

    def spy(launcher, *arguments):
        tapes.append(launcher.tape_steps)
        return forward(launcher, *arguments)

    field, times = rotation(6.0).to(GPU), [0, 1, 2]
    y0 = torch.tensor([[1e-8, 0.0], [1.0, 0.5]], device=GPU, requires_grad=True)
    meshes = fused_meshes(field, y0, times)
    assert len(meshes[0]) - 1 <= engine.FIRST_TAPE_STEPS < len(meshes[1]) - 1
    monkeypatch.setattr(VectorLauncher, "forward", spy)
    for _ in range(2):
        actual = results(field, y0, times, engine="fused")
        assert_all_close(actual, replay(field, y0, times, meshes), DENSE_ROUNDING)
    with torch.no_grad():
        solve(field, y0, times, engine="fused")
    assert tapes == [engine.FIRST_TAPE_STEPS, tapes[1], tapes[1], 0]


def test_results_are_bit_identical_at_every_run_and_in_any_batch():
    field = random_field(*SHAPES["reference"]).to(GPU)
    y0 = noise(5, 288).to(GPU).requires_grad_()
    first, second = (results(field, y0, [0, 1], engine="fused") for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert torch.equal(solve(field, y0[3:4], [0, 1], engine="fused").ys, first[0][:, 3:4])


def test_strided_states_weights_and_gradients_are_read_correctly():
    field, y0 = random_field().to(GPU), noise(4, 3).to(GPU).requires_grad_()
    ys = solve(field, y0, [0, 1], engine="fused").ys
    expected = torch.autograd.grad(ys, [y0, *field.parameters()], torch.ones_like(ys))
    field[0].weight.data = field[0].weight.data.T.contiguous().T
    ys = solve(field, y0.T.contiguous().T, [0, 1], engine="fused").ys
    assert all(map(torch.equal, torch.autograd.grad(ys.sum(), [y0, *field.parameters()]), expected))
