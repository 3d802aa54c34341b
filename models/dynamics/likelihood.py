"""The log density of one observation, with its derivatives, compiled for every family of noise."""

import math
from enum import IntEnum, auto

from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.jit import inner, kernel

# From here up, three terms of Stirling's series are exact to 1e-12.
STIRLING_FROM = 20
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Below this, the normal's tail would soon underflow, and its asymptotic series is exact to 1e-8.
FAR_TAIL = -35.0


class Kind(IntEnum):
    """How compiled code tells the families apart."""

    NORMAL = auto()
    PROPORTIONAL = auto()
    COMBINED = auto()
    LOGNORMAL = auto()
    STUDENT_T = auto()
    POISSON = auto()
    NEGATIVE_BINOMIAL = auto()


@inner
def log_likelihood(
    kind: int, seen: float, side: int, state: float, scale: float, other: float
) -> tuple[float, float, float, float]:
    """An observation's log density, and its derivatives by the state, the scale and `other`.

    It leaves out `NoiseFamily.log_constant`, and is not finite if the observation is impossible.

    Args:
        kind: The family.
        seen: The observation, or its limit if it is censored.
        side: 1 if the observation is somewhere below `seen`, -1 if above, and 0 if it is exact.
        state: The value that is observed.
        scale: The noise's scale.
        other: The proportional part of combined noise, or the degrees of freedom of Student's t.
    """
    if kind >= Kind.STUDENT_T:
        return (*_other_likelihood(kind, seen, state, scale, other), 0.0)
    if side and (
        state == 0 if kind == Kind.PROPORTIONAL else kind == Kind.LOGNORMAL and state <= 0
    ):
        return 0.0 if side * seen > 0 else -math.inf, 0.0, 0.0, 0.0
    if kind == Kind.LOGNORMAL:
        term, grad_mean, grad_scale = _normal(math.log(seen / state) / scale, side, scale)
        return term, grad_mean / state, grad_scale, 0.0
    if kind == Kind.NORMAL:
        return (*_normal((seen - state) / scale, side, scale), 0.0)
    additive, share = (scale, other) if kind == Kind.COMBINED else (0.0, scale)
    deviation = math.hypot(additive, share * state)
    term, grad_mean, grad_deviation = _normal((seen - state) / deviation, side, deviation)
    grad_mean += grad_deviation * share * share * state / deviation
    grad_share = grad_deviation * share * state * state / deviation
    grad_scale = grad_deviation * additive / deviation if kind == Kind.COMBINED else grad_share
    return term, grad_mean, grad_scale, grad_share if kind == Kind.COMBINED else 0.0


@inner
def _normal(z: float, side: int, deviation: float) -> tuple[float, float, float]:
    """The normal's log density or log tail, and its derivatives by the mean and the deviation."""
    if not side:
        return -z * z / 2 - math.log(deviation), z / deviation, (z * z - 1) / deviation
    inward = side * z
    if inward > FAR_TAIL:
        tail = math.log(math.erfc(-inward / math.sqrt(2)) / 2)
        hazard = math.exp(-z * z / 2 - LOG_ROOT_TWO_PI - tail)
    else:
        hazard = -inward / (1 - (1 - 3 / (z * z)) / (z * z))
        tail = -z * z / 2 - LOG_ROOT_TWO_PI - math.log(hazard)
    return tail, -side * hazard / deviation, -inward * hazard / deviation


@inner
def _other_likelihood(
    kind: int, seen: float, state: float, scale: float, degrees: float
) -> tuple[float, float, float]:
    """As `log_likelihood`, for the families that are not made from the normal."""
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
    rising, grad_size = _log_rising(size, seen)
    excess, share = math.log1p(state / size), (size + seen) / (size + state)
    grad_size += share * state / size - excess
    log_density = rising + seen * math.log(state) - (size + seen) * excess
    return log_density, seen / state - share, -2 * size / scale * grad_size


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


@kernel
def log_likelihoods(kind: int, given: Floats, results: Floats) -> None:
    """`given` has a row for each of `log_likelihood`'s arguments after the kind."""
    for i in range(len(results)):
        seen, side, state = given[0, i], int(given[1, i]), given[2, i]
        results[i] = log_likelihood(kind, seen, side, state, given[3, i], given[4, i])[0]
