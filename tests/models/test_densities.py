import pytest
import torch
from torch import distributions

from bnode.models import build
from bnode.models.network.likelihoods import Bernoulli, Gaussian
from bnode.models.network.priors import WeightPrior
from bnode.spec.dataset import Scaling
from bnode.spec.network.model import Prior


@pytest.mark.parametrize("fan_in", [False, True])
@pytest.mark.parametrize(
    ("keys", "family"),
    [
        ({"type": "normal"}, lambda scale: distributions.Normal(0, scale)),
        ({"type": "laplace"}, lambda scale: distributions.Laplace(0, scale)),
        (
            {"type": "student_t", "degrees_of_freedom": 3},
            lambda scale: distributions.StudentT(3, 0, scale),
        ),
    ],
    ids=["normal", "laplace", "student_t"],
)
def test_a_priors_gradient_is_that_of_its_log_density(keys, family, fan_in):
    network = build([{"type": "conv", "channels": 2, "kernel": 2}], [4, 3, 3])
    scales = torch.tensor([0.3 / 4 if fan_in else 0.3] * 32 + [0.3] * 2)
    weights = torch.linspace(-2, 2, 34, requires_grad=True)
    prior = WeightPrior(Prior(scale=0.3, fan_in=fan_in, **keys), dict(network.named_parameters()))
    density = prior.log_density(weights)
    torch.testing.assert_close(density.float(), family(scales).log_prob(weights).sum())
    density.backward()
    torch.testing.assert_close(prior.gradient(weights), weights.grad)


def test_the_bernoulli_loss_and_its_gradient_stay_exact_at_any_logit():
    logits = torch.tensor([[-1e4], [-2.0], [0.0], [3.0], [1e4]], requires_grad=True)
    labels = torch.tensor([1, 0, 1, 1, 0])
    loss = Bernoulli().mean_loss(logits, labels)
    expected = -distributions.Bernoulli(logits=logits[:, 0]).log_prob(labels.float()).mean()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in (loss, expected)))


@pytest.mark.parametrize(("noise", "deviations"), [(None, [2.0, 0.5]), (0.1, [0.1, 0.1])])
def test_the_gaussian_density_is_in_the_targets_own_units(noise, deviations):
    likelihood = Gaussian(Scaling(mean=(1e9, 0), deviation=(2, 0.5)), noise)
    outputs, labels = (
        torch.tensor([[0.5, -1.0]]),
        torch.tensor([[1e9 + 1.25, 0]], dtype=torch.float64),
    )
    normal = distributions.Normal(labels.new_tensor([1e9 + 1, -0.5]), labels.new_tensor(deviations))
    assert likelihood.log_density(outputs, labels).item() == pytest.approx(
        normal.log_prob(labels).sum().item()
    )
    assert len(list(likelihood.parameters())) == (noise is None)
