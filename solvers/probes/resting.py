"""Steps that suit the gradient of a state that rests at an equilibrium.

Such a state makes no error, so an adaptive solver covers the span in a few huge steps. Its gradient
follows the linearised field, which does move, and which those steps get wrong. So the solve is
repeated with a probe beside the state. The probe follows the linearised field too, and its error
keeps the steps short enough.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bnode.solvers.control import per_sample, rms
from bnode.solvers.options import Options
from bnode.solvers.span import Field, Span, slope_at

# A sample that moves by fewer tolerances than this says too little about the steps that it needs.
LEAST_MOVEMENT = 30
# A step is accurate while its length times the field's rate is under this times rtol^(1 / order).
SAFE_REACH = 3
# Where in each segment the field's rate is measured, as shares of the segment.
MEASURED_AT = (0.1, 0.5, 0.9)
# A probe of zeros doubles the components in the mean square of the error, and adds nothing to it.
TOLERANCE_SHARE = math.sqrt(0.5)


class ProbedField(nn.Module):
    """The field of a state and its probe, which are stacked as [batch, 2, ...].

    The probe v follows Jᵀv among the `resting` components, where J is the field's Jacobian. That
    has the time scales of Jv, and takes only the backward pass that any gradient needs.
    """

    def __init__(self, field: Field, resting: Tensor) -> None:
        super().__init__()
        self.field, self._resting = field, resting

    def pair(self, state: Tensor) -> Tensor:
        """`state` beside a first probe, which is random so as to have a part in every direction."""
        probe = 1 + torch.rand(state.shape[1:], generator=torch.Generator().manual_seed(0))
        return torch.stack([state, probe.to(state) * self._resting], dim=1)

    def forward(self, time: Tensor, pair: Tensor) -> Tensor:
        state, probe = pair.unbind(dim=1)
        slopes = slope_at(self.field, time, state), self._pull_back(time, state, probe.detach())
        return torch.stack(slopes, dim=1)

    def _pull_back(self, time: Tensor, state: Tensor, probe: Tensor) -> Tensor:
        shift = torch.zeros(state.shape, dtype=state.dtype, device=state.device, requires_grad=True)
        with torch.enable_grad():
            slope = slope_at(self.field, time, state.detach() + shift)
        if not slope.requires_grad:
            return torch.zeros_like(probe)
        (pulled,) = torch.autograd.grad(slope, shift, probe, materialize_grads=True)
        # No step would be short enough for an infinite derivative, as that of a root at 0.
        return torch.where(self._resting & pulled.isfinite(), pulled, 0)


@torch.no_grad()
def probe_if_needed(
    field: Field, ys: Tensor, segments: Sequence[Span], options: Options
) -> ProbedField | None:
    """The field to solve with instead, if the steps that gave `ys` may not suit their gradient."""
    if not (resting := _resting_components(ys, options)).any():
        return None
    probed = ProbedField(field, resting)
    reach = SAFE_REACH * max(options.rtol, options.atol) ** (1 / options.order)
    start, end = segments[0].start, segments[-1].end
    for segment in segments:
        longest_step = min(segment.length, options.max_step_size or math.inf)
        for elapsed in (part * segment.length for part in MEASURED_AT):
            share = (segment.time_at(elapsed) - start) / (end - start)
            pair = probed.pair(ys[0].lerp(ys[-1], share))
            times = pair.new_full((len(pair),), elapsed, dtype=segment.time_type(pair))
            change = longest_step * segment.in_elapsed_time(probed)(times, pair)
            if (rms(change[:, 1]) > reach * rms(pair[:, 1])).any():
                return probed
    return None


def _resting_components(ys: Tensor, options: Options) -> Tensor:
    """A mask of the components that did not move at all, or whose sample hardly moved."""
    movement = (ys - ys[0]).abs().amax(dim=0) / (options.atol + options.rtol * ys[0].abs())
    return (movement == 0) | per_sample(rms(movement) < LEAST_MOVEMENT, movement)
