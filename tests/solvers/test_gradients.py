import pytest
import torch

from bnode.solvers import StepLimitError, solve
from tests.solvers.fields import assert_all_close, gradients, growth, noise, random_field
from tests.solvers.replay import record, replay

TIMES = [0.5, 0.9, 1.0, 2.5]


@pytest.mark.parametrize("times", [TIMES, TIMES[::-1]], ids=["forward", "backward"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_gradients_match_float64_autograd_on_the_same_steps(times, dtype, tolerance):
    """The replay's steps are constants, so a gradient leaking through step control would show."""
    field, y0 = random_field(gain=2.5).to(dtype), noise(6, 3).to(dtype).requires_grad_()
    outcome, meshes = record(field, y0, times)
    assert outcome.rejected_steps.any()
    assert len(outcome.accepted_steps.unique()) > 1
    actual = outcome.ys, *gradients(outcome.ys, y0, field)
    assert_all_close(actual, replay(field, y0, times, meshes), tolerance)


def test_gradients_match_finite_differences():
    field, y0 = random_field().double(), noise(2, 3).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda y: solve(field, y, TIMES, step_size=0.7).ys, y0)


@pytest.mark.parametrize("method", ["tsit5", "dopri5", "dopri8", "bosh3"])
def test_no_gradient_leaks_through_the_choice_of_steps(method):
    """On fixed steps a linear field's end is proportional to y0, however coarse the solve."""
    y0 = torch.tensor([[0.7]], dtype=torch.float64, requires_grad=True)
    end = solve(growth(-2.0).double(), y0, [0, 2], method=method, rtol=0.01, atol=0.01).ys[-1]
    assert torch.autograd.grad(end, y0)[0].item() == pytest.approx((end / y0).item(), rel=1e-10)


def test_checkpointing_saves_memory_and_changes_no_gradient():
    field, y0 = random_field((3, 256, 3)), noise(4, 3).requires_grad_()

    def run(checkpoint):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: saved.append(tensor.numel()) or tensor.detach(), lambda tensor: tensor
        ):
            ys = solve(field, y0, TIMES, checkpoint=checkpoint).ys
        return sum(saved), (ys, *gradients(ys, y0, field))

    (kept, expected), (checkpointed, actual) = run(False), run(True)
    assert checkpointed < kept / 5
    assert_all_close(actual, expected, 1e-6)


@pytest.mark.parametrize(
    "options",
    [{"checkpoint": True}, {"method": "dopri5", "adjoint": "backsolve"}],
    ids=["checkpoint", "backsolve"],
)
def test_a_backward_pass_that_calls_the_field_uses_functional_calls_weights(options):
    field, y0 = random_field(), noise(2, 3).requires_grad_()
    block = torch.nn.ModuleDict({"field": random_field(gain=0.5)})
    block.forward = lambda state: solve(block.field, state, TIMES, **options).ys
    weights = {f"field.{name}": weight for name, weight in field.named_parameters()}
    actual = gradients(torch.func.functional_call(block, weights, y0), y0, field)
    assert_all_close(actual, gradients(solve(field, y0, TIMES, **options).ys, y0, field), 1e-6)


@pytest.mark.parametrize("times", [TIMES, TIMES[::-1]], ids=["forward", "backward"])
@pytest.mark.parametrize(
    "options",
    [{"method": "dopri5"}, {"method": "dopri8"}, {"method": "rk4", "step_size": 0.02}],
    ids=["dopri5", "dopri8", "rk4"],
)
def test_the_backsolve_adjoint_agrees_with_the_discrete_one(times, options):
    field, y0 = random_field().double(), noise(2, 3).double().requires_grad_()
    tight = {"rtol": 1e-8, "atol": 1e-8}
    backsolved = solve(field, y0, times, adjoint="backsolve", **tight, **options).ys
    expected = gradients(solve(field, y0, times, **tight).ys, y0, field)
    assert_all_close(gradients(backsolved, y0, field), expected, 1e-5)


def test_the_backsolve_adjoint_skips_frozen_weights():
    field = random_field()
    field[0].requires_grad_(False)
    solve(field, noise(2, 3), [0, 1], method="dopri5", adjoint="backsolve").ys.sum().backward()
    assert field[0].weight.grad is None
    assert field[1].weight.grad.any()


def test_the_backsolve_adjoint_has_a_step_limit_too():
    """At rest the state needs few steps, but its adjoint grows and needs many."""
    y0 = torch.zeros(1, 1, requires_grad=True)
    ys = solve(growth(5.0), y0, [0, 10], method="dopri5", adjoint="backsolve", max_steps=15).ys
    with pytest.raises(StepLimitError) as caught:
        ys[-1].sum().backward()
    assert 0 < caught.value.time < 10


def test_the_backsolve_adjoint_refuses_a_field_whose_weights_it_cannot_find():
    with pytest.raises(TypeError, match=r"nn\.Module"):
        solve(lambda t, y: -y, noise(1, 1), [0, 1], method="dopri5", adjoint="backsolve")
