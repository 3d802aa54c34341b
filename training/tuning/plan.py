"""How a network is sampled: its kernels, the gradient that they follow and their step sizes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from torch import Tensor

from bnode import samplers
from bnode.models.network.model import NetworkModel
from bnode.samplers.adaptation.heating import Langevin
from bnode.samplers.kernel import Kernel
from bnode.solvers import SolverError
from bnode.spec import schedules
from bnode.spec.network.job import Settings
from bnode.spec.sampling import Optimiser, Sampler
from bnode.spec.timeline import Phase, Timeline
from bnode.training.failures import DivergedError, FailedSolveError, JobError, StepError
from bnode.training.tuning.descents import Descent, NoiseFitting, descent_step_size

# No weight of a healthy chain is this many prior deviations, or units, from zero.
DIVERGED_DEVIATIONS = 10

KERNELS: dict[str, Callable[[Any, samplers.Target], Kernel[Any]]] = {
    "sgld": lambda _, target: samplers.SGLD(target),
    "psgld": lambda spec, target: samplers.PSGLD(target, spec.adaptation, spec.epsilon),
    "sghmc": lambda spec, target: samplers.SGHMC(target, spec.friction),
    "sgnht": lambda spec, target: samplers.SGNHT(target, spec.friction, spec.adaptation),
    "baoa": lambda spec, target: samplers.BAOA(target, spec.friction),
    "sgld_legacy": lambda *_: samplers.LegacySGLD(),
    "sgd": lambda spec, _: samplers.SGD(spec.momentum),
    "adam": lambda *_: samplers.Adam(),
    "ensemble": lambda *_: samplers.Adam(),
}


class SamplingPlan:
    """What follows from the settings of a run, for a model and a training set of `examples`."""

    def __init__(self, settings: Settings, model: NetworkModel, examples: int) -> None:
        sampler, data, self._prior = cast(Sampler, settings.sampler), settings.data, model.prior
        self.sampler, self.run, self.data = sampler, settings.run, data
        self.timeline, self._scaling_advice = settings.timeline, settings.scaling_advice
        self.kept_steps = settings.kept_steps
        self.target = samplers.Target(examples, sampler.temperature)
        self.gradients = model.traits.plan_gradients(data, examples, tuned=sampler.is_tuned)
        paced = sampler.with_step_size(1.0) if sampler.is_tuned else sampler
        self._schedule = schedule_of(replace(self.timeline, sampler=paced))
        self.noises = sum(each.numel() for each in model.likelihood.parameters())
        """How many of a position's last entries are the logs of inferred noise deviations."""

    @cached_property
    def prior_curvature(self) -> Tensor:
        """The curvature of the prior's share in U/N, shaped [parameter], taking it as normal."""
        return 1 / (self._prior.scales.square() * self.target.num_examples)

    def kernel(self, phase: Phase) -> Kernel[Any]:
        sampler = self.sampler
        if phase is Phase.WARM:
            descent = Descent(self.target, self.prior_curvature)
            return self._fitting_noise(samplers.Adam() if sampler.warm_start else descent)
        target = replace(self.target, temperature=0) if phase is Phase.QUIET else self.target
        kernel = kernel_of(sampler, target, tuned=sampler.is_tuned)
        return self._fitting_noise(kernel) if isinstance(sampler, Optimiser) else kernel

    def langevin_kernel(self) -> Langevin:
        """The kernel that makes the draws, in a job that samples a posterior."""
        return cast(Langevin, self.kernel(Phase.NOISY))

    def step_size(self, step: int) -> float:
        """After Adam's steps, a tuned job's is a share of each chain's tuned size."""
        if step > (warm_steps := self.timeline.warm_steps):
            return self._schedule(self.timeline.schedule_step(step))
        warm = self.sampler.warm_start
        return warm.step_size if warm else descent_step_size(step, warm_steps)

    def name_of(self, chain: int) -> str:
        return "The chain" if self.sampler.chains == 1 else f"Chain {chain}"

    def explain(self, error: StepError, step: int, position: Tensor, halvings: int) -> JobError:
        """A diverging chain usually shows first as a failed solve, so its weights are checked."""
        sampler, name, largest = (
            self.sampler,
            self.name_of(error.chain),
            float(position.abs().max()),
        )
        plausible = DIVERGED_DEVIATIONS * max(
            1.0, self._prior.spec.scale * sampler.temperature**0.5
        )
        when = f", though its step size had been halved {halvings} times" if halvings else ""
        if in_solve := isinstance(error.cause, SolverError) and largest <= plausible:
            cause = (
                f"{name} failed at step {step}{when}. {error.cause} If the loss was rising, the "
                f"chain is diverging: {sampler.steadying_advice.lower()}."
            )
        else:
            fixes = [sampler.steadying_advice]
            fixes += ["narrow the prior"] * sampler.with_prior
            fixes += [self._scaling_advice] * (self.data.scale == "none")
            cause = (
                f"{name} diverged at step {step}{when}: {error.symptom}, and the largest weight "
                f"had reached {largest:.3g}. {', or '.join(fixes)}."
            )
        kind = FailedSolveError if in_solve else DivergedError
        return kind(f"{cause} Any draws up to the last good state are kept.")

    def _fitting_noise(self, optimiser: Kernel[Any]) -> Kernel[Any]:
        """Only where the optimiser follows the prior, which the noise weighs against the data.

        Not before a step size that was given, since a small noise could make that unstable.
        """
        seeks_mode = self.sampler.with_prior and isinstance(self.sampler, Optimiser)
        fits = self.noises and (self.sampler.is_tuned or seeks_mode)
        return NoiseFitting(optimiser, self.noises) if fits else optimiser


def kernel_of(sampler: Sampler, target: samplers.Target, *, tuned: bool) -> Kernel[Any]:
    """Tuning finds a preconditioner and then freezes it, which leaves pSGLD with SGLD's rule."""
    return KERNELS["sgld" if tuned and sampler.type == "psgld" else sampler.type](sampler, target)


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
