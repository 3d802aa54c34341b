"""The fused engine inside a CUDA graph, where it can neither read back nor raise."""

import math

import pytest
import torch

from bnode.solvers import NonFiniteError, solve
from tests.solvers.fields import GPU, noise, random_field, rotation

pytestmark = pytest.mark.gpu


def training_step(field, y0, times):
    y0 = y0.detach().requires_grad_()
    solution = solve(field, y0, times, engine="fused")
    gradients = torch.autograd.grad(solution.ys.square().sum(), [y0, *field.parameters()])
    return solution.ys.detach(), solution.nfe, *gradients


def captured(*arguments):
    """A function that replays `training_step` on the present contents of its arguments."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        training_step(*arguments)
    with torch.cuda.graph(graph, stream=stream):
        outputs = training_step(*arguments)

    def replay():
        graph.replay()
        return outputs

    return replay


@pytest.mark.parametrize("times", [[0, 1], [0, 0.3, 0.6, 1]], ids=["ends", "dense"])
def test_a_replay_follows_new_weights_and_states(times):
    field, y0 = random_field().to(GPU), noise(5, 3).to(GPU)
    replay = captured(field, y0, times)
    for seed in (1, 2):
        y0.copy_(noise(5, 3, seed=seed))
        field[0].weight.data.mul_(0.8)
        assert all(map(torch.equal, replay(), training_step(field, y0, times)))


def test_a_replay_that_outgrows_the_tape_is_nan_until_captured_anew():
    field, y0 = rotation(6.0).to(GPU), torch.zeros(2, 2, device=GPU).add(1e-9)
    replay = captured(field, y0, [0, 4])
    field[0].weight.data.mul_(2)
    y0[1] = 1.0
    ys, _, y0_gradient, *weight_gradients = replay()
    assert ys[-1, 1].isnan().all()
    assert y0_gradient[1].isnan().all()
    assert all(gradient.isnan().all() for gradient in weight_gradients)

    expected = training_step(field, y0, [0, 4])
    replay = captured(field, y0, [0, 4])
    assert all(map(torch.equal, replay(), expected))


def test_a_failed_replay_is_nan_and_the_same_call_outside_raises():
    field, y0 = random_field().to(GPU), noise(3, 3).to(GPU)
    replay = captured(field, y0, [0, 0.5, 1])
    y0[2, 0] = math.inf
    ys, _, _, *weight_gradients = replay()
    assert ys[:, :2].isfinite().all()
    assert ys[1:, 2].isnan().all()
    assert all(gradient.isnan().all() for gradient in weight_gradients)
    with pytest.raises(NonFiniteError, match="sample 2"):
        training_step(field, y0, [0, 0.5, 1])
