"""The tiled kernels against the plain engine, in float64 on the CPU."""

import math

import pytest
import torch

from bnode.solvers import NonFiniteError, StepLimitError
from bnode.solvers.engines.fused import engine
from bnode.solvers.engines.fused.engine import FusedEngine
from bnode.solvers.engines.fused.tiled import launches
from bnode.solvers.options import Options
from bnode.solvers.problem import Problem
from bnode.solvers.span import Span
from tests.solvers.fields import GPU, assert_all_close, gradients, noise, relative_error
from tests.solvers.layered_fields import FIELDS, layered_field
from tests.solvers.replay import record, replay

pytestmark = pytest.mark.gpu

EXACT, ROUNDED = {"rtol": 1e-3, "atol": 9e-4}, {"rtol": 1e-3, "atol": 1e-3}
# Rounded operands are off by up to 5e-4 each, which a dozen layers and thirty calls compound.
EXACT_ERROR, ROUNDED_ERROR = 2e-5, 1e-2


def states(shape, count=None):
    """By default two images, or enough vectors for more than one block. They differ in size."""
    count = count or (2 if len(shape) > 1 else 11)
    sizes = torch.logspace(0.3, -1, count).reshape(-1, *[1] * len(shape))
    return (sizes * noise(count, *shape)).to(GPU).requires_grad_()


def problem_of(field, y0, times=(0, 1), **options):
    return Problem(field.to(GPU), y0, Span.through(times), Options(**options), crowded=True)


def results(problem):
    ys = torch.cat([problem.y0[None], FusedEngine().solve(problem).ys])
    return ys, *gradients(ys, problem.y0, problem.field)


def meshes_of(problem):
    launcher = engine.launcher_for(problem, 60)
    assert isinstance(launcher, launches.TiledLauncher)
    _, taped = launcher.forward(problem.y0.detach(), *problem.field.parameters())
    steps = taped.counts[1].tolist()
    return [mesh[: count + 1].tolist() for mesh, count in zip(taped.mesh, steps, strict=True)]


def assert_matches_replay(problem, tolerance):
    """A bias before a norm has a gradient whose terms nearly cancel, so it gets more room."""
    given = problem.field, problem.y0, problem.span.times
    ys, y0, *expected = replay(*given, meshes_of(problem), problem.options.method)
    found = results(problem)
    assert_all_close(found[:2], (ys, y0), tolerance)
    typical = torch.cat([part.flatten() for part in expected]).square().mean().sqrt()
    for actual, part in zip(found[2:], expected, strict=True):
        scale = max(part.norm(), 0.1 * typical * math.sqrt(part.numel()))
        assert actual.shape == part.shape
        assert (actual.cpu() - part).norm() < max(tolerance, 2e-4 * (part.ndim == 1)) * scale


@pytest.mark.parametrize("name", FIELDS)
def test_exact_products_match_float64_autograd_on_the_same_steps(name):
    field, shape = layered_field(name)
    assert_matches_replay(problem_of(field, states(shape), (0.5, -0.25), **EXACT), EXACT_ERROR)


# Rounding moves some units across a ReLU's kink, which changes their whole gradient.
@pytest.mark.parametrize("name", [name for name in FIELDS if name != "reference"])
def test_rounded_products_match_it_to_the_digits_of_tf32(name):
    field, shape = layered_field(name)
    assert_matches_replay(problem_of(field, states(shape), **ROUNDED), ROUNDED_ERROR)


def test_products_are_exact_for_fixed_steps_and_where_torch_may_not_use_tf32():
    field, shape = layered_field("narrow")
    assert_matches_replay(problem_of(field, states(shape), step_size=0.5, **ROUNDED), EXACT_ERROR)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_replay(problem_of(field, states(shape), **ROUNDED), EXACT_ERROR)


@pytest.mark.parametrize("name", ["pixel", "scalar"])
def test_steps_are_chosen_and_rejected_as_in_the_plain_engine(name):
    """The slope switches at a time that depends on the state, which costs some samples a step."""
    (field, shape), loose = layered_field(name), {"rtol": 0.003, "atol": 9e-4}
    weight, bias = (part.detach() for part in field.parameters())
    weight[:, 0], weight[:, 1], bias[:] = 3, 20, -12
    y0 = states(shape, 11)
    outcome, expected = record(field, y0.detach().cpu(), [0, 1], **loose)
    problem = problem_of(field, y0, **loose)
    assert outcome.rejected_steps.any()
    assert meshes_of(problem) == [pytest.approx(mesh, rel=5e-2) for mesh in expected]
    assert FusedEngine().solve(problem).rejected_steps.tolist() == outcome.rejected_steps.tolist()
    assert_matches_replay(problem, 10 * EXACT_ERROR)


@pytest.mark.parametrize("name", ["ragged", "deep"])
def test_a_sample_gets_the_same_bits_at_every_run_in_any_batch_and_without_a_tape(
    name, monkeypatch
):
    monkeypatch.setattr(launches, "solver_blocks", lambda *_: 2)
    field, shape = layered_field(name)
    y0 = states(shape, 5 if len(shape) > 1 else 21)
    first, second = (results(problem_of(field, y0, **EXACT)) for _ in range(2))
    assert all(map(torch.equal, first, second))
    alone = FusedEngine().solve(problem_of(field, y0[-1:], **EXACT))
    assert torch.equal(alone.ys[0], first[0][1, -1:])
    with torch.no_grad():
        untaped = FusedEngine().solve(problem_of(field, y0, **EXACT))
    assert relative_error(untaped.ys[0], first[0][1]) < 1e-4
    assert_matches_replay(problem_of(field, y0, **EXACT), EXACT_ERROR)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_gradients_far_outside_the_range_of_a_half_keep_their_digits(size):
    field, shape = layered_field("ragged")
    problem = problem_of(field, states(shape), **EXACT)
    ys, wanted = FusedEngine().solve(problem).ys, [problem.y0, *field.parameters()]
    direction = noise(*ys.shape).to(ys)
    usual = torch.autograd.grad(ys, wanted, direction, retain_graph=True)
    scaled = torch.autograd.grad(ys, wanted, size * direction)
    assert_all_close([part.double() / size for part in scaled], usual, EXACT_ERROR)


@pytest.mark.parametrize("name", ["ragged", "deep"])
def test_a_failed_sample_is_named_and_spoils_no_other(name):
    field, shape = layered_field(name)
    y0 = states(shape, 3).detach()
    sound = FusedEngine().solve(problem_of(field, y0, **EXACT)).ys
    y0[1].view(-1)[0] = math.inf
    with pytest.raises(NonFiniteError, match="for sample 1"):
        FusedEngine().solve(problem_of(field, y0, **EXACT))
    launcher = engine.launcher_for(problem_of(field, y0, **EXACT), 8)
    ys, taped = launcher.forward(y0, *field.parameters())
    assert torch.equal(ys[0, ::2], sound[0, ::2])
    assert ys[0, 1].isnan().all()
    assert launcher.backward(taped, torch.ones_like(ys))[1].isnan().all()
    with pytest.raises(StepLimitError):
        FusedEngine().solve(problem_of(field, y0[::2], (0, 50), max_steps=2, **EXACT))


@pytest.mark.parametrize(
    "options", [{"method": "dopri5"}, {"method": "bosh3"}, {"method": "rk4", "step_size": 0.3}]
)
def test_the_other_methods_run_too(options):
    field, shape = layered_field("ragged")
    problem = problem_of(field, states(shape), **EXACT | options)
    assert_matches_replay(problem, EXACT_ERROR)
