"""Priors as a sampler meets them: over a position whose every coordinate is unbounded.

With no bound, a value is loc + scale × u. With one, it lies exp(u) from it; with two, at the share
sigmoid(u) between them. A spread between series lies knee × softplus(u) above its bound: it is
often poorly known, and exp(u) would then make its upper tail a cliff. Densities include the
Jacobian, and leave out constants.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from bnode.models.dynamics.layout import Layout
from bnode.solvers.dynamics.functions import sigmoid, softplus
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.runtime.jit import inner, kernel
from bnode.spec.dynamics.priors import Cauchy, Gamma, LogNormal, Normal, Prior, StudentT


class Family(IntEnum):
    NORMAL = auto()
    LOGNORMAL = auto()
    STUDENT_T = auto()
    GAMMA = auto()
    UNIFORM = auto()


KNEE = 0.5
"""As a share of a prior's typical value."""
DISTRIBUTIONS: dict[Family, Callable[[float, float, float], Any]] = {
    Family.NORMAL: lambda loc, scale, _: stats.norm(loc, scale),
    Family.LOGNORMAL: lambda loc, scale, _: stats.lognorm(scale, scale=math.exp(loc)),
    Family.STUDENT_T: lambda loc, scale, degrees: stats.t(degrees, loc, scale),
    Family.GAMMA: lambda _, scale, shape: stats.gamma(shape, scale=scale),
    Family.UNIFORM: lambda loc, scale, _: stats.uniform(loc, scale),
}
PRIOR = np.dtype(
    [("family", np.int64)]
    + [(name, np.float64) for name in ("loc", "scale", "shape", "lower", "upper", "knee")]
)


def tabulate_priors(layout: Layout) -> NDArray[np.void]:
    """A `PRIOR` record for each coordinate of the position, up to the series' own values."""
    table = np.zeros(layout.series_start, PRIOR)
    for name, prior in layout.priors.items():
        table[layout.places[name].ravel()] = (*_describe(prior), *prior.support, knee(name, prior))
    return table


def knee(name: str, prior: Prior) -> float:
    """The size above which the array `name` is sampled on its own scale, or 0 if there is none."""
    low, high = prior.support
    return KNEE * (prior.typical - low) if name.endswith(".spread") and high == math.inf else 0.0


def quantiles(prior: Prior, shares: Floats) -> Floats:
    """The truncated prior's quantiles, or its typical value where the bounds leave too little."""
    (family, loc, scale, shape), (low, high) = _describe(prior), prior.support
    distribution = DISTRIBUTIONS[family](loc, scale, shape)
    least, most = distribution.cdf([low, high])
    values = distribution.ppf(least + shares * (most - least))
    return np.where((low < values) & (values < high), values, prior.typical)


def _describe(prior: Prior) -> tuple[Family, float, float, float]:
    """The prior's family, location, scale and shape."""
    match prior:
        case Normal(loc=loc, scale=scale):
            return Family.NORMAL, loc, scale, 0
        case LogNormal(loc=loc, scale=scale):
            return Family.LOGNORMAL, loc, scale, 0
        case Cauchy(loc=loc, scale=scale):
            return Family.STUDENT_T, loc, scale, 1
        case StudentT(loc=loc, scale=scale, degrees_of_freedom=degrees):
            return Family.STUDENT_T, loc, scale, degrees
        case Gamma(shape=shape, rate=rate):
            return Family.GAMMA, 0, 1 / rate, shape
    return Family.UNIFORM, prior.lower, prior.upper - prior.lower, 0


def unconstrain(priors: NDArray[np.void], values: Floats) -> Floats:
    """The position of values on the natural scale. It is the inverse of `constrain`."""
    lower, upper = priors["lower"], priors["upper"]
    with np.errstate(all="ignore"):
        position: Floats = np.select(
            [
                priors["knee"] > 0,
                np.isfinite(upper - lower),
                np.isfinite(lower),
                np.isfinite(upper),
            ],
            [
                (soft := (values - lower) / priors["knee"]) + np.log(-np.expm1(-soft)),
                special.logit((values - lower) / (upper - lower)),
                np.log(values - lower),
                np.log(upper - values),
            ],
            (values - priors["loc"]) / priors["scale"],
        )
    return position


@kernel
def constrain(
    priors: NDArray[np.void], position: Floats, values: Floats, slopes: Floats, gradient: Floats
) -> float:
    """Returns the log prior at `position`, and fills in the other arrays, each [coordinate].

    They get the values on the natural scale, each value's derivative by its coordinate, and the
    gradient of the log prior.
    """
    total = 0.0
    for i in range(len(priors)):
        prior, u = priors[i], position[i]
        lower, upper = prior["lower"], prior["upper"]
        if lower == -math.inf and upper == math.inf:
            value, slope = prior["loc"] + prior["scale"] * u, prior["scale"]
            log_jacobian = grad_jacobian = 0.0
        elif prior["knee"]:
            value, slope = lower + prior["knee"] * softplus(u), prior["knee"] * sigmoid(u)
            log_jacobian, grad_jacobian = -softplus(-u), sigmoid(-u)
        elif lower == -math.inf or upper == math.inf:
            slope = math.exp(u) if upper == math.inf else -math.exp(u)
            value = (lower if upper == math.inf else upper) + slope
            log_jacobian, grad_jacobian = u, 1.0
        else:
            share = sigmoid(u)
            value, slope = lower + (upper - lower) * share, (upper - lower) * share * (1 - share)
            log_jacobian, grad_jacobian = -softplus(u) - softplus(-u), 1 - 2 * share
        log_density, grad_value = _log_density(prior, value)
        values[i], slopes[i], gradient[i] = value, slope, grad_value * slope + grad_jacobian
        total += log_density + log_jacobian
    return total


@inner
def _log_density(prior: np.void, value: float) -> tuple[float, float]:
    """The log density of one value under its prior, and its derivative by the value."""
    family, scale, shape = prior["family"], prior["scale"], prior["shape"]
    z = (value - prior["loc"]) / scale
    if family == Family.NORMAL:
        return -z * z / 2, -z / scale
    if family == Family.LOGNORMAL:
        z = (math.log(value) - prior["loc"]) / scale
        return -z * z / 2 - math.log(value), -(z / scale + 1) / value
    if family == Family.STUDENT_T:
        slope = -(shape + 1) * z / (shape + z * z) / scale
        return -(shape + 1) / 2 * math.log1p(z * z / shape), slope
    if family == Family.GAMMA:
        return (shape - 1) * math.log(value) - z, (shape - 1) / value - 1 / scale
    return 0.0, 0.0
