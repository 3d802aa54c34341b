"""Tunes one chain's steps during burn-in, and keeps the anchor of its control variates."""

import math

import numpy as np
import torch
from torch import Tensor

from bnode.samplers.adaptation.heating import tuned_step_size
from bnode.spec.network.job import JobSpec
from bnode.spec.network.tuning import Gradient, TuningCalendar
from bnode.spec.sampling import Psgld
from bnode.training.randomness import survey_generator
from bnode.training.tuning.probe import Probe
from bnode.training.tuning.sampler_setup import Dynamics
from bnode.training.tuning.scales import descent_scales, rmsprop_scales, tensor_scales
from bnode.training.tuning.survey import Survey

NOISE_BATCHES = 16


class Tuner:
    """Its tensors change only in place, as a CUDA graph may hold them."""

    def __init__(self, spec: JobSpec, dynamics: Dynamics, probe: Probe, chain: int) -> None:
        self._spec, self._dynamics, self._probe, self._chain = spec, dynamics, probe, chain
        self._calendar = TuningCalendar(spec.timeline, dynamics.plan)
        self._weights = [each for each in probe.network.parameters() if each.requires_grad]
        self.step_size = 1.0
        """Multiplies the schedule, which is 1 at its highest."""
        self._scales = descent_scales(self._weights)
        if spec.sampler.warm_start:
            self._scales.fill_(1)
        # Until the first tuning this is so low that no noise falls below it.
        self._tuned_log_noise = self._scales.new_full([dynamics.noises], -math.inf)
        self.anchor: Tensor | None = None
        """Where the control variates are, once the descent is over, if the chain has any."""
        self._anchor_gradient = torch.zeros_like(self._scales)
        self.next_stop = spec.timeline.warm_steps
        """The step after which `adapt` is to be called."""

    def adapt(self, done: int, position: Tensor, halvings: int) -> None:
        """Tunes, or renews the anchor. It raises a FloatingPointError if the chain diverged."""
        if self._calendar.is_tuning(done):
            self._tune(done, position, halvings)
        if self._dynamics.plan.kind is Gradient.CONTROLLED:
            self._set_anchor(position)
            everything = np.arange(self._probe.examples)
            self._anchor_gradient.copy_(self._probe.gradient(position, everything, seed=0))
        self.next_stop = self._calendar.next_stop(done)

    def scales_at(self, position: Tensor) -> Tensor:
        """Each parameter's step size over the chain's, shaped [parameter].

        The weights' curvature goes as 1/σ², for a regression's inferred noise σ. So their steps
        shrink with σ² wherever that is less than at the last tuning. As no parameter's step then
        depends on that parameter itself, the chain's target is unchanged: Ma, Chen and Fox (2015),
        A Complete Recipe for Stochastic Gradient MCMC.
        """
        if not (noises := self._dynamics.noises):
            return self._scales
        fall = (position[-noises:] - self._tuned_log_noise).min().clamp(max=0)
        return torch.cat([self._scales[:-noises] * (2 * fall).exp(), self._scales[-noises:]])

    def control(self, loss_gradient: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        """A batch's gradient, less the error that the batch makes at the anchor.

        Dubey et al. (2016), Variance Reduction in Stochastic Gradient Langevin Dynamics.
        """
        if self.anchor is None:
            return loss_gradient
        at_anchor = self._probe.batch_gradient(self.anchor, inputs, labels)
        return loss_gradient - at_anchor + self._anchor_gradient

    def snapshot(self) -> dict[str, Tensor]:
        state = {"scales": self._scales, "next_stop": torch.tensor(self.next_stop)}
        state["log_noise"] = self._tuned_log_noise
        state["step_size"] = torch.tensor(self.step_size, dtype=torch.float64)
        if self.anchor is not None:
            state |= {"anchor": self.anchor, "anchor_gradient": self._anchor_gradient}
        return {name: value.to("cpu", copy=True) for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.step_size, self.next_stop = float(state["step_size"]), int(state["next_stop"])
        self._scales.copy_(state["scales"])
        self._tuned_log_noise.copy_(state["log_noise"])
        if "anchor" in state:
            self._set_anchor(state["anchor"])
            self._anchor_gradient.copy_(state["anchor_gradient"])
        else:
            self.anchor = None

    def _set_anchor(self, position: Tensor) -> None:
        if self.anchor is None:
            self.anchor = torch.empty_like(self._scales)
        self.anchor.copy_(position)

    def _tune(self, done: int, position: Tensor, halvings: int) -> None:
        dynamics, settling = self._dynamics, self._calendar.is_settling(done)
        self._probe.copy_buffers()
        random = survey_generator(self._spec.run.seed, self._chain, done)
        survey = Survey(self._probe, dynamics.plan, position, dynamics.prior_curvature, random)
        self._tuned_log_noise.copy_(position[len(position) - dynamics.noises :])
        if not settling:
            self._scales.copy_(self._even_out(survey.information()))
        direction = survey.worst_direction(self._scales, self.anchor, NOISE_BATCHES)
        measured_at = None if self.anchor is None else self.step_size * 0.5**halvings
        size = tuned_step_size(dynamics.langevin_kernel(), direction, measured_at)
        self.step_size = min(size, self.step_size) if settling else size

    def _even_out(self, curvature: Tensor) -> Tensor:
        if isinstance(sampler := self._spec.sampler, Psgld):
            return rmsprop_scales(self._weights, curvature, sampler.epsilon)
        return tensor_scales(self._weights, curvature)
