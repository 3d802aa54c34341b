"""The likelihood of errors that are correlated in time, by a Kalman filter and its adjoint.

In units of the noise's scale, an error is the sum of a part of its own and of a level that
persists. The level is an Ornstein-Uhlenbeck process, whose variance is the correlation's share.
So each observation costs the same, however many came before, and its times may be uneven.
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bnode.models.dynamics.likelihood import Kind
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.jit import inner

Values = TypeVar("Values", float, Floats)

FIELDS = [
    ("share", np.int64),  # Places in the values. The first is −1 if the errors are independent.
    ("lifetime", np.int64),
    ("back", np.int64),  # How many observations ago its column was last seen, or 0 if never.
    ("gap", np.float64),  # And how much time ago.
    # The level's mean and variance once this observation is known, and the gradients by those.
    *((name, np.float64) for name in ("level", "variance", "grad_level", "grad_variance")),
]
"""What `OBSERVATION` holds for the filter."""


@inner
def update(
    error: Values, level: Values, variance: Values, kept: Values, share: Values
) -> tuple[Values, Values, Values]:
    """One step of the filter: the error's surprise, the variance of that, and the level's gain.

    `kept` is the part of the level that has lasted since its mean and variance were known.
    """
    prior = share + kept * kept * (variance - share)
    spread = prior + 1 - share
    return error - kept * level, spread, prior / spread


@inner
def filter_forward(observations: NDArray[np.void], values: Floats) -> None:
    """From the `mean` of one series' correlated observations, fills in each one's `term`.

    That is its log density given those before it, without `NoiseFamily.log_constant`.
    """
    for index in range(len(observations)):
        seen = observations[index]
        if seen["share"] >= 0:
            share, (level, variance, kept) = (
                values[seen["share"]],
                _before(observations, index, values),
            )
            surprise, spread, gain = update(_error(seen, values), level, variance, kept, share)
            seen["term"] = -(surprise**2 / spread + math.log(spread)) / 2
            seen["term"] -= math.log(values[seen["scale"]])
            seen["level"], seen["variance"] = kept * level + gain * surprise, gain * (1 - share)
            seen["grad_level"] = seen["grad_variance"] = 0.0


@inner
def filter_backward(observations: NDArray[np.void], values: Floats, grad_values: Floats) -> None:
    """After `filter_forward`, fills in each `grad_mean`, and adds to the noise's gradients."""
    for index in range(len(observations) - 1, -1, -1):
        seen = observations[index]
        if seen["share"] < 0:
            continue
        share, scale, error = values[seen["share"]], values[seen["scale"]], _error(seen, values)
        level, variance, kept = _before(observations, index, values)
        surprise, spread, gain = update(error, level, variance, kept, share)
        grad_gain = seen["grad_level"] * surprise + seen["grad_variance"] * (1 - share)
        grad_error = seen["grad_level"] * gain - surprise / spread
        grad_spread = ((surprise**2 / spread - 1) / 2 - grad_gain * gain) / spread
        grad_prior, grad_lasting = grad_gain / spread + grad_spread, seen["grad_level"] - grad_error
        grad_values[seen["share"]] += (
            grad_prior * (1 - kept * kept) - grad_spread - seen["grad_variance"] * gain
        )
        grad_values[seen["scale"]] -= (grad_error * error + 1) / scale
        seen["grad_mean"] = -grad_error / scale
        seen["grad_mean"] /= seen["mean"] if seen["kind"] == Kind.LOGNORMAL else 1.0
        if seen["back"]:
            grad_kept = grad_lasting * level + 2 * grad_prior * kept * (variance - share)
            lifetime, earlier = seen["lifetime"], observations[index - seen["back"]]
            grad_values[lifetime] += grad_kept * kept * seen["gap"] / values[lifetime] ** 2
            earlier["grad_level"], earlier["grad_variance"] = (
                grad_lasting * kept,
                grad_prior * kept**2,
            )


@inner
def _before(
    observations: NDArray[np.void], index: int, values: Floats
) -> tuple[float, float, float]:
    """The level's mean and variance at the column's last observation, and the part that lasts."""
    seen = observations[index]
    if not seen["back"]:
        return 0.0, 0.0, 0.0
    earlier = observations[index - seen["back"]]
    return earlier["level"], earlier["variance"], math.exp(-seen["gap"] / values[seen["lifetime"]])


@inner
def _error(seen: np.void, values: Floats) -> float:
    is_ratio = seen["kind"] == Kind.LOGNORMAL
    error = math.log(seen["value"] / seen["mean"]) if is_ratio else seen["value"] - seen["mean"]
    return float(error / values[seen["scale"]])


def surprises(errors: Floats, gaps: Floats, share: Floats, lifetime: Floats) -> Floats:
    """What is new in each of the `errors`, as independent standard normal numbers.

    They are shaped [draw, observation]. A gap is the time since the observation before, and is
    infinite where a series starts. The correlation's `share` and `lifetime` are shaped [draw].
    """
    found, level, variance = np.empty_like(errors), 0 * share, share
    for index, gap in enumerate(gaps.tolist()):
        kept = np.exp(-gap / lifetime)
        surprise, spread, gain = update(errors[:, index], level, variance, kept, share)
        level, variance = kept * level + gain * surprise, gain * (1 - share)
        found[:, index] = surprise / np.sqrt(spread)
    return found
