import pytest
import torch

from bnode.samplers import SGD, Adam


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        (SGD(), lambda weights: torch.optim.SGD(weights, lr=0.05)),
        (SGD(momentum=0.9), lambda weights: torch.optim.SGD(weights, lr=0.05, momentum=0.9)),
        (Adam(), lambda weights: torch.optim.Adam(weights, lr=0.05)),
    ],
    ids=["sgd", "momentum", "adam"],
)
def test_an_optimiser_takes_the_steps_that_torchs_own_does(kernel, peer):
    theirs = torch.linspace(-2, 3, 6, requires_grad=True)
    state, optimiser = kernel.init(theirs.detach().clone()), peer([theirs])
    for _ in range(30):
        state = kernel.step(state, state.position.sin(), torch.tensor([0.05]), torch.Generator())
        theirs.grad = theirs.detach().sin()
        optimiser.step()
    torch.testing.assert_close(state.position, theirs.detach())
