"""How much too wide a kernel's draws are, for its step size and the noise of its gradients.

Along one direction of a Gaussian posterior, each Langevin kernel is a linear recursion whose
stationary variance is known in closed form. Near a mode that describes any smooth posterior.
"""

import math
from dataclasses import dataclass

import numpy as np

from bnode.samplers.sgmcmc.baoa import BAOA
from bnode.samplers.sgmcmc.psgld import PSGLD
from bnode.samplers.sgmcmc.sghmc import SGHMC
from bnode.samplers.sgmcmc.sgld import SGLD
from bnode.samplers.sgmcmc.sgnht import SGNHT

Langevin = SGLD | PSGLD | SGHMC | SGNHT | BAOA

# A tuned step leaves the variance this many times the posterior's, so deviations 5% too large.
TUNED_INFLATION = 1.1
# It also stays this far below the step at which the chain blows up, as curvature varies by place.
STABILITY_MARGIN = 10
BISECTIONS = 30
# The bisection looks this many powers of two below the largest stable step.
OCTAVES = 60


@dataclass(frozen=True)
class Direction:
    """The posterior along one unit vector. Under a preconditioner, in the scaled coordinates."""

    curvature: float
    """The second derivative of U/N."""
    gradient_variance: float = 0.0
    """The variance, from batch to batch, of the gradient that the kernel is given."""
    batches_per_epoch: float | None = None
    """N over the batch size, if an epoch shuffles the examples. None for independent batches."""


def inflation(kernel: Langevin, step_size: float, direction: Direction) -> float:
    """The variance of the draws over that of the target. It is infinite if the chain is unstable.

    For SGNHT this is an upper bound, since its thermostat takes some of the heat away.
    """
    friction, size = _friction(kernel), step_size * _gain(kernel)
    room = 1 - step_size / stability_limit(kernel, direction.curvature)
    if room <= 0:
        return math.inf
    heat = size**2 * direction.gradient_variance / kernel.target.noise_scale(size * friction) ** 2
    if direction.batches_per_epoch is not None:
        heat *= _uncancelled(size * direction.curvature, friction, direction.batches_per_epoch)
    return 1 + heat / room if isinstance(kernel, BAOA) else (1 + heat) / room


def stability_limit(kernel: Langevin, curvature: float) -> float:
    """The step size above which the chain blows up."""
    return 2 * (2 - _friction(kernel)) / (_gain(kernel) * curvature)


def tuned_step_size(
    kernel: Langevin, direction: Direction, measured_at: float | None = None
) -> float:
    """The largest step size that keeps to `TUNED_INFLATION` and `STABILITY_MARGIN`.

    The noise of control variates grows with the distance from their anchor, and so with the step
    size. For those, `measured_at` is the step size of the chain whose noise was measured.
    """

    def is_accurate(size: float) -> bool:
        variance = direction.gradient_variance * max(1.0, size / (measured_at or size))
        grown = Direction(direction.curvature, variance, direction.batches_per_epoch)
        return inflation(kernel, size, grown) <= TUNED_INFLATION

    high = stability_limit(kernel, direction.curvature) / STABILITY_MARGIN
    low = math.ldexp(high, -OCTAVES)
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_accurate(middle) else (low, middle)
    return low


def _friction(kernel: Langevin) -> float:
    """SGLD is SGHMC with a friction that takes all of the momentum away."""
    return 1.0 if isinstance(kernel, SGLD | PSGLD) else kernel.friction


def _gain(kernel: Langevin) -> float:
    """How far a gradient moves the position in its own step, over the step size."""
    return 1 - kernel.friction / 2 if isinstance(kernel, BAOA) else 1.0


def _uncancelled(pull: float, friction: float, batches_per_epoch: float) -> float:
    """The share of the batches' heat that is left, given that an epoch's errors sum to zero.

    With ρ the chain's autocorrelation and M the steps of an epoch, that is one less a multiple of
    Σₖ (M − k) ρₖ. `pull` is the step size times the curvature.
    """
    steps = int(batches_per_epoch)
    if steps < 2:
        return 1.0
    kept = 1 - friction
    lead = 1 + kept - pull
    # The state is ρₖ, ρₖ₋₁, the sum of the earlier ρ, and the sum of those sums.
    advance = np.array([[lead, -kept, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 1, 1]])
    *_, weighted = np.linalg.matrix_power(advance, steps - 1) @ [lead / (1 + kept), 1, 0, 0]
    return max(0.0, 1 - 2 * float(weighted) / (steps * (batches_per_epoch - 1)))
