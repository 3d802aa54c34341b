"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling. The tail is
fitted as in Zhang and Stephens (2009), A new and efficient estimation method for the generalized
Pareto distribution.
"""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.schema import Loo

MIN_DRAWS = 25
# The estimate of the tail's shape is pulled towards this, as if by so many more draws.
USUAL_SHAPE, PRIOR_DRAWS = 0.5, 10
# Above this shape, no number of draws that one could afford makes the estimate reliable.
MAX_SHAPE = 0.7


def leave_one_out(log_likelihood: Floats, fingerprint: str) -> Loo | None:
    """From log likelihoods shaped [draw, observation]. None if the draws are too few.

    Raises a FloatingPointError if any of them is not finite.
    """
    draws, count = log_likelihood.shape
    if draws < MIN_DRAWS:
        return None
    if not np.isfinite(log_likelihood).all():
        raise FloatingPointError("some draws give a fitted observation no likelihood")
    pointwise, shapes = np.transpose([_left_out(column) for column in log_likelihood.T])
    fitted = logsumexp(log_likelihood, axis=0) - math.log(draws)
    limit = min(1 - 1 / math.log10(draws), MAX_SHAPE)
    return Loo(
        elpd=pointwise.sum(),
        se=math.sqrt(count * pointwise.var()),
        p_loo=(fitted - pointwise).sum(),
        observations=count,
        draws=draws,
        pareto_k_limit=limit,
        unreliable=int((shapes > limit).sum()),
        fingerprint=fingerprint,
        pointwise=pointwise.round(6).tolist(),
        pareto_k=shapes.round(3).tolist(),
    )


def _left_out(log_likelihood: Floats) -> tuple[float, float]:
    """One observation's log density if it were left out, and the shape of its weights' tail."""
    ordered = -np.sort(-log_likelihood)
    log_weights, shape = ordered[-1] - ordered, 0.0
    tail = math.ceil(min(len(ordered) / 5, 3 * math.sqrt(len(ordered))))
    floor = math.exp(log_weights[-tail - 1])
    excesses = np.exp(log_weights[-tail:]) - floor
    if excesses[int(tail / 4 + 0.5) - 1] > 1e-100:
        shape, scale = _fit_pareto(excesses)
        shares = (np.arange(tail) + 0.5) / tail
        with np.errstate(over="ignore"):
            smoothed = scale * np.expm1(-shape * np.log1p(-shares)) / shape
        log_weights[-tail:] = np.log(floor + smoothed).clip(max=0)
    elif floor < 0.5:  # A few draws have all the weight, so the tail is as heavy as can be.
        shape = math.log(len(ordered))
    return float(logsumexp(log_weights + ordered) - logsumexp(log_weights)), shape


def _fit_pareto(excesses: Floats) -> tuple[float, float]:
    """The shape and the scale of a generalised Pareto distribution, from rising values."""
    count, points = len(excesses), 30 + math.isqrt(len(excesses))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    grid = 1 / excesses[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * excesses).mean(axis=1)
    best = grid @ softmax(count * (np.log(-grid / shapes) - shapes - 1))
    shape = float(np.log1p(-best * excesses).mean())
    return (count * shape + PRIOR_DRAWS * USUAL_SHAPE) / (count + PRIOR_DRAWS), -shape / best
