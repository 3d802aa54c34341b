"""From a spec's sampler to its kernels, the gradient that they follow and their step sizes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from bnode import samplers
from bnode.models.priors import log_prior_gradient
from bnode.samplers.kernel import Kernel
from bnode.spec import schedules
from bnode.spec.job import JobSpec
from bnode.spec.timeline import Phase, Timeline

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
    def __init__(self, spec: JobSpec, network: nn.Module, num_examples: int) -> None:
        self._sampler, self.timeline = spec.sampler, spec.timeline
        self._target = samplers.Target(num_examples, spec.sampler.temperature)
        self._schedule = schedule_of(self.timeline)
        with_prior = spec.sampler.with_prior
        self._prior_gradient = log_prior_gradient(spec.prior, network) if with_prior else None

    def kernel(self, phase: Phase) -> Kernel[Any]:
        if phase is Phase.WARM:
            return samplers.Adam()
        target = replace(self._target, temperature=0) if phase is Phase.QUIET else self._target
        return KERNELS[self._sampler.type](self._sampler, target)

    def gradient(self, loss_gradient: Tensor, weights: Tensor) -> Tensor:
        """From the gradient of a batch's mean loss, to what the kernel follows."""
        if self._prior_gradient is None:
            return loss_gradient
        return self._target.gradient(loss_gradient, self._prior_gradient(weights))

    def step_size(self, step: int) -> float:
        if (warm := self._sampler.warm_start) and step <= self.timeline.warm_steps:
            return warm.step_size
        return self._schedule(self.timeline.schedule_step(step))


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
