"""The prior over a network's flat weights."""

from collections.abc import Callable

import torch
from torch import Tensor, distributions, nn

from bnode.spec.network.model import Prior

# The log of a regression's noise is in units of the target's deviation, so it has its own scale.
LOG_NOISE_SCALE = 2.0


def log_prior(prior: Prior, network: nn.Module) -> Callable[[Tensor], Tensor]:
    """From the trainable weights of `network`, flat, to their log density, in float64."""
    log_density = _log_density(prior, prior_scales(prior, network).double())
    return lambda weights: log_density(weights.double()).sum()


def log_prior_gradient(prior: Prior, network: nn.Module) -> Callable[[Tensor], Tensor]:
    """From the trainable weights of `network`, flat, to the gradient of their log density."""
    scale = prior_scales(prior, network)
    if prior.type == "laplace":
        slope = -1 / scale
        return lambda weights: weights.sign() * slope
    if degrees := prior.degrees_of_freedom:
        spread = degrees * scale.square()
        return lambda weights: -(degrees + 1) * weights / spread.addcmul(weights, weights)
    curvature = -1 / scale.square()
    return lambda weights: weights * curvature


def _log_density(prior: Prior, scale: Tensor) -> Callable[[Tensor], Tensor]:
    zero = torch.zeros_like(scale)
    if prior.type == "laplace":
        return distributions.Laplace(zero, scale).log_prob
    if degrees := prior.degrees_of_freedom:
        return distributions.StudentT(zero + degrees, zero, scale).log_prob
    return distributions.Normal(zero, scale).log_prob


def prior_scales(prior: Prior, network: nn.Module) -> Tensor:
    """The prior's scale for each of the trainable weights of `network`, flat."""
    trainable = (item for item in network.named_parameters() if item[1].requires_grad)
    return torch.cat([_scales(prior, name, weight) for name, weight in trainable])


def _scales(prior: Prior, name: str, weight: Tensor) -> Tensor:
    scale = LOG_NOISE_SCALE if name == "likelihood.log_noise" else prior.scale
    if prior.fan_in and weight.ndim > 1:
        scale /= weight[0].numel() ** 0.5
    return weight.new_full([weight.numel()], scale)
