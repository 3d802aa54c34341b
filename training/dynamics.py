"""From a spec's sampler to the kernel, the gradient it follows and its step sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from bnode import samplers
from bnode.models.priors import log_prior_gradient
from bnode.samplers.kernel import Kernel
from bnode.spec import sampling
from bnode.spec.job import JobSpec


class Dynamics(NamedTuple):
    kernel: Kernel[Any]
    gradient: Callable[[Tensor, Tensor], Tensor]
    """From the gradient of a batch's mean loss, and the weights, to what the kernel follows."""
    step_size: Callable[[int], float]


def build_dynamics(spec: JobSpec, network: nn.Module, num_examples: int) -> Dynamics:
    sampler, target = spec.sampler, samplers.Target(num_examples, spec.sampler.temperature)
    prior_gradient = log_prior_gradient(spec.prior, network) if sampler.with_prior else None

    def gradient(loss_gradient: Tensor, weights: Tensor) -> Tensor:
        if prior_gradient is None:
            return loss_gradient
        return target.gradient(loss_gradient, prior_gradient(weights))

    return Dynamics(
        _kernel(sampler, target), gradient, _schedule(sampler.step_size, spec.run.steps)
    )


def _kernel(sampler: sampling.Sampler, target: samplers.Target) -> Kernel[Any]:
    match sampler:
        case sampling.SgldLegacy():
            return samplers.LegacySGLD()
        case sampling.Sgd(momentum=momentum):
            return samplers.SGD(momentum)
        case sampling.Adam():
            return samplers.Adam()
    return samplers.SGLD(target)


def _schedule(step_size: sampling.StepSize, steps: int) -> Callable[[int], float]:
    match step_size:
        case sampling.Polynomial(a=a, b=b, gamma=gamma):
            return samplers.PolynomialSchedule(a, b, gamma)
        case sampling.Cosine(initial=initial, final_fraction=final_fraction):
            return samplers.CosineSchedule(initial, steps, final_fraction)
        case sampling.Constant(value=value):
            return samplers.ConstantSchedule(value)
    return samplers.ConstantSchedule(step_size)
