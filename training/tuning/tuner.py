"""Tunes one chain's steps during burn-in, and keeps the anchor of its control variates."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bnode.samplers.adaptation.heating import tuned_step_size
from bnode.spec.network.tuning import Gradient, TuningCalendar
from bnode.spec.sampling import Psgld
from bnode.training.checkpoints import State
from bnode.training.tuning.plan import SamplingPlan
from bnode.training.tuning.survey import Probe, Survey

NOISE_BATCHES = 16
# Adam moves every weight about equally far, so a unit with many inputs needs shorter moves. Units
# with up to this many take the whole step.
FEW_INPUTS = 8
# A unit that is silent now may speak later, so no weight counts as much flatter than its tensor.
LEAST_SHARE = 0.01


class Tuner:
    """Its tensors change only in place, as a CUDA graph may hold them.

    Scales are each parameter's step size over the chain's, shaped [parameter].
    """

    def __init__(self, plan: SamplingPlan, probe: Probe, chain: int) -> None:
        self._plan, self.probe, self._chain = plan, probe, chain
        self._calendar = TuningCalendar(plan.timeline, plan.gradients)
        self._weights = list(probe.model.weights.values())
        self.step_size = 1.0
        """Multiplies the schedule, which is 1 at its highest."""
        self._scales = descent_scales(self._weights)
        if plan.sampler.warm_start:
            self._scales.fill_(1)
        # Until the first tuning this is so low that no noise falls below it.
        self._tuned_log_noise = self._scales.new_full([plan.noises], -math.inf)
        self.anchor: Tensor | None = None
        """Where the control variates are, once the descent is over, if the chain has any."""
        self._anchor_gradient = torch.zeros_like(self._scales)
        self.next_stop = plan.timeline.warm_steps
        """The step after which `adapt` is to be called."""

    def adapt(self, done: int, position: Tensor, halvings: int) -> None:
        """Tunes, or renews the anchor. It raises a FloatingPointError if the chain diverged."""
        if self._calendar.is_tuning(done):
            self._tune(done, position, halvings)
        if self._plan.gradients.kind is Gradient.CONTROLLED:
            self._set_anchor(position)
            everything = np.arange(self.probe.examples)
            self._anchor_gradient.copy_(self.probe.gradient(position, everything, seed=0))
        self.next_stop = self._calendar.next_stop(done)

    def scales_at(self, position: Tensor) -> Tensor:
        """Each parameter's step size over the chain's, shaped [parameter].

        The weights' curvature goes as 1/σ², for a regression's inferred noise σ. So their steps
        shrink with σ² wherever that is less than at the last tuning. As no parameter's step then
        depends on that parameter itself, the chain's target is unchanged: Ma, Chen and Fox (2015),
        A Complete Recipe for Stochastic Gradient MCMC.
        """
        if not (noises := self._plan.noises):
            return self._scales
        fall = (position[-noises:] - self._tuned_log_noise).min().clamp(max=0)
        return torch.cat([self._scales[:-noises] * (2 * fall).exp(), self._scales[-noises:]])

    def control(self, loss_gradient: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        """A batch's gradient, less the error that the batch makes at the anchor.

        Dubey et al. (2016), Variance Reduction in Stochastic Gradient Langevin Dynamics.
        """
        if self.anchor is None:
            return loss_gradient
        _, at_anchor = self.probe.model.loss_and_grad(self.anchor, inputs, labels)
        return loss_gradient - at_anchor + self._anchor_gradient

    def state_dict(self) -> State:
        state = {"scales": self._scales, "next_stop": torch.tensor(self.next_stop)}
        state["log_noise"] = self._tuned_log_noise
        state["step_size"] = torch.tensor(self.step_size, dtype=torch.float64)
        if self.anchor is not None:
            state |= {"anchor": self.anchor, "anchor_gradient": self._anchor_gradient}
        return state

    def load_state_dict(self, state: State) -> None:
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
        plan, settling = self._plan, self._calendar.is_settling(done)
        self.probe.copy_buffers()
        survey = Survey(self.probe, position, self._chain, done)
        self._tuned_log_noise.copy_(position[len(position) - plan.noises :])
        if not settling:
            self._scales.copy_(self._even_out(survey.information()))
        direction = survey.worst_direction(self._scales, self.anchor, NOISE_BATCHES)
        measured_at = None if self.anchor is None else self.step_size * 0.5**halvings
        size = tuned_step_size(plan.langevin_kernel(), direction, measured_at)
        self.step_size = min(size, self.step_size) if settling else size

    def _even_out(self, curvature: Tensor) -> Tensor:
        if isinstance(sampler := self._plan.sampler, Psgld):
            return rmsprop_scales(self._weights, curvature, sampler.epsilon)
        return tensor_scales(self._weights, curvature)


def descent_scales(weights: Sequence[Tensor]) -> Tensor:
    inputs = [max(FEW_INPUTS, each[0].numel() if each.ndim > 1 else 1) for each in weights]
    pairs = zip(weights, inputs, strict=True)
    return torch.cat([each.new_full([each.numel()], (FEW_INPUTS / n) ** 0.5) for each, n in pairs])


def tensor_scales(weights: Sequence[Tensor], curvature: Tensor) -> Tensor:
    """One scale for each tensor, which evens out their mean curvatures. The sharpest gets 1."""
    means = _tensor_means(weights, curvature)
    return means.max() / means


def rmsprop_scales(weights: Sequence[Tensor], curvature: Tensor, epsilon: float) -> Tensor:
    """pSGLD's preconditioner within each tensor, on top of the tensors' own scales."""
    means = _tensor_means(weights, curvature)
    within = (epsilon + means.sqrt()) / (epsilon + curvature.clamp(min=LEAST_SHARE * means).sqrt())
    return tensor_scales(weights, curvature) * within


def _tensor_means(weights: Sequence[Tensor], values: Tensor) -> Tensor:
    parts = values.split([each.numel() for each in weights])
    return torch.cat([part.mean().expand_as(part) for part in parts])
