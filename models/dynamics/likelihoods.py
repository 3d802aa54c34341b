"""The log density of an observation, less its constants, with its derivatives."""

import math
from enum import IntEnum, auto

from bnode.solvers.runtime.jit import inner

# From here up, three terms of Stirling's series are exact to 1e-12.
STIRLING_FROM = 20


class Kind(IntEnum):
    NORMAL = auto()
    LOGNORMAL = auto()
    STUDENT_T = auto()
    POISSON = auto()
    NEGATIVE_BINOMIAL = auto()


@inner
def log_likelihood(
    kind: int, seen: float, state: float, scale: float, degrees: float
) -> tuple[float, float, float]:
    """And its derivatives by the state and by the scale. Not finite, if it cannot be."""
    if kind == Kind.NORMAL:
        z = (seen - state) / scale
        return -z * z / 2 - math.log(scale), z / scale, (z * z - 1) / scale
    if kind == Kind.LOGNORMAL:
        z = math.log(seen / state) / scale
        return -z * z / 2 - math.log(scale), z / (scale * state), (z * z - 1) / scale
    if kind == Kind.STUDENT_T:
        z = (seen - state) / scale
        pull = (degrees + 1) * z / (degrees + z * z)
        log_density = -(degrees + 1) / 2 * math.log1p(z * z / degrees) - math.log(scale)
        return log_density, pull / scale, (pull * z - 1) / scale
    # A state that decays to 0 may pass it by the solver's tolerance, and then gives no counts.
    if state <= 0:
        return 0.0 if seen == 0 else -math.inf, 0.0, 0.0
    if kind == Kind.POISSON:
        return seen * math.log(state) - state, seen / state - 1, 0.0
    size = 1 / (scale * scale)
    rising, to_size = _log_rising(size, seen)
    excess, share = math.log1p(state / size), (size + seen) / (size + state)
    to_size += share * state / size - excess
    log_density = rising + seen * math.log(state) - (size + seen) * excess
    return log_density, seen / state - share, -2 * size / scale * to_size


@inner
def _log_rising(size: float, count: float) -> tuple[float, float]:
    """log Γ(size + count) − log Γ(size) − count log size, and its derivative by the size.

    A difference of `lgamma`s would be all rounding error where the noise is nearly Poisson's.
    """
    value = slope = 0.0
    low = size
    while low < STIRLING_FROM:
        value -= math.log1p(count / low)
        slope += count / (low * (low + count))
        low += 1
    high, growth = low + count, math.log1p(count / low)
    value += (high - 0.5) * growth - count + count * math.log(low / size)
    slope += growth - count / size + count / (2 * low * high)
    for x, sign in ((high, 1.0), (low, -1.0)):
        r = 1 / (x * x)
        value += sign * (1 / 12 - r * (1 / 360 - r / 1260)) / x
        slope -= sign * (1 / 12 - r * (1 / 120 - r / 252)) * r
    return value, slope
