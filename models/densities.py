"""The prior and the likelihood."""

from torch import Tensor
from torch.nn import functional

from bnode.spec.sampling import NormalPrior


def log_prior_gradient(prior: NormalPrior, weights: Tensor) -> Tensor:
    return weights * -(prior.scale**-2)


def categorical_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean negative log likelihood of a batch."""
    return functional.cross_entropy(logits, labels)
