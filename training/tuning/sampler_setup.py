"""From a spec's sampler to its kernels, the gradient that they follow and their step sizes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from torch import Tensor

from bnode import samplers
from bnode.models.network.network import Network
from bnode.models.network.priors import log_prior_gradient, prior_scales
from bnode.samplers.adaptation.heating import Langevin
from bnode.samplers.kernel import Kernel
from bnode.spec import schedules
from bnode.spec.network.estimate import plan_gradients
from bnode.spec.network.job import JobSpec
from bnode.spec.sampling import Optimiser
from bnode.spec.timeline import Phase, Timeline
from bnode.training.tuning.descent import Descent, descent_step_size
from bnode.training.tuning.noise_fitting import NoiseFitting

KERNELS: dict[str, Callable[[Any, samplers.Target], Kernel[Any]]] = {
    "sgld": lambda _, target: samplers.SGLD(target),
    "psgld": lambda spec, target: samplers.PSGLD(target, spec.adaptation, spec.epsilon),
    "sghmc": lambda spec, target: samplers.SGHMC(target, spec.friction),
    "sgnht": lambda spec, target: samplers.SGNHT(target, spec.friction, spec.adaptation),
    "baoa": lambda spec, target: samplers.BAOA(target, spec.friction),
    "sgld_legacy": lambda *_: samplers.LegacySGLD(),
    "sgd": lambda spec, _: samplers.SGD(spec.momentum),
    "adam": lambda *_: samplers.Adam(),
}


class Dynamics:
    def __init__(self, spec: JobSpec, network: Network, num_examples: int) -> None:
        sampler, timeline = spec.sampler, spec.timeline
        self._sampler, self._timeline = sampler, timeline
        self._target = samplers.Target(num_examples, sampler.temperature)
        self.plan = plan_gradients(spec, network.shapes[0], num_examples)
        if sampler.is_tuned:
            timeline = replace(timeline, sampler=sampler.with_step_size(1.0))
        self._schedule = schedule_of(timeline)
        self._prior, self._network = spec.prior, network
        with_prior = sampler.with_prior
        self._prior_gradient = log_prior_gradient(spec.prior, network) if with_prior else None
        self.noises = sum(each.numel() for each in network.likelihood.parameters())
        """How many of a position's last entries are the logs of inferred noise deviations."""

    @cached_property
    def prior_curvature(self) -> Tensor:
        """That of the prior's share in U/N, for each parameter, taking the prior as normal."""
        return 1 / (prior_scales(self._prior, self._network).square() * self._target.num_examples)

    def kernel(self, phase: Phase) -> Kernel[Any]:
        sampler = self._sampler
        if phase is Phase.WARM:
            descent = Descent(self._target, self.prior_curvature)
            return self._fitting_noise(samplers.Adam() if sampler.warm_start else descent)
        target = replace(self._target, temperature=0) if phase is Phase.QUIET else self._target
        # Tuning finds pSGLD's preconditioner and then freezes it, which leaves SGLD's rule.
        frozen = sampler.type == "psgld" and sampler.is_tuned
        kernel = KERNELS["sgld" if frozen else sampler.type](sampler, target)
        return self._fitting_noise(kernel) if isinstance(sampler, Optimiser) else kernel

    def langevin_kernel(self) -> Langevin:
        """The kernel that makes the draws, in a job that samples a posterior."""
        return cast(Langevin, self.kernel(Phase.NOISY))

    def gradient(self, loss_gradient: Tensor, weights: Tensor) -> Tensor:
        """From the gradient of a batch's mean loss, to what the kernel follows."""
        if self._prior_gradient is None:
            return loss_gradient
        return self._target.gradient(loss_gradient, self._prior_gradient(weights))

    def step_size(self, step: int) -> float:
        """After Adam's steps, a tuned job's is a share of each chain's tuned size."""
        if step > (warm_steps := self._timeline.warm_steps):
            return self._schedule(self._timeline.schedule_step(step))
        warm = self._sampler.warm_start
        return warm.step_size if warm else descent_step_size(step, warm_steps)

    def _fitting_noise(self, optimiser: Kernel[Any]) -> Kernel[Any]:
        """Only where the optimiser follows the prior, which the noise weighs against the data.

        Not before a step size that was given, since a small noise could make that unstable.
        """
        sampler = self._sampler
        seeks_mode = sampler.with_prior and isinstance(sampler, Optimiser)
        fits = self.noises and (sampler.is_tuned or seeks_mode)
        return NoiseFitting(optimiser, self.noises) if fits else optimiser


def schedule_of(timeline: Timeline) -> Callable[[int], float]:
    match timeline.sampler.step_size:
        case float(value) | schedules.Constant(value=value):
            return samplers.ConstantSchedule(value)
        case schedules.Polynomial(a=a, b=b, gamma=gamma):
            return samplers.PolynomialSchedule(a, b, gamma)
        case schedules.Cosine(initial=float(initial), final_fraction=final_fraction, steps=steps):
            return samplers.CosineSchedule(initial, steps or timeline.cycle_steps, final_fraction)
        case schedules.Cyclical(initial=float(initial), final_fraction=final_fraction):
            return samplers.CyclicalSchedule(initial, timeline.cycle_steps, final_fraction)
    raise ValueError("The sampler's step size has yet to be found.")
