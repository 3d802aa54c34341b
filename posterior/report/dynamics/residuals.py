"""Looks for patterns in what a model leaves unexplained.

A residual is the normal score of an observation's quantile under one draw. If the model is true,
one draw's residuals are independent and standard normal, however much was fitted (Johnson 2007,
Bayesian model assessment using pivotal quantities). So each test's p-value is exact at any draw,
and its median over draws is under α with a probability of at most 2α.
"""

import math
from collections.abc import Container, Iterator, Mapping

import numpy as np
from scipy import special, stats

from bnode.data.arrays import Indices
from bnode.models.dynamics.correlation import surprises
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.dynamics.predicted import Predicted
from bnode.posterior.report.dynamics.schema import Pattern, Residuals
from bnode.posterior.report.schema import Finding, Status

DRAWS, MIN_FREEDOM, TREND_DEGREE = 200, 6, 3
# A quantile closer than this to 0 or 1 counts as this close, so that no outlier decides a test.
EXTREME = 1e-9
# The α of all of a job's tests together.
ALPHA = 0.01
# Enough data show some pattern in any real fit. A finding needs one that explains about a tenth.
LEAST = {"correlation": 0.3, "trend": 0.1, "series": 0.1}
WORDS = {
    "correlation": "correlate in time, by {:.2f} from one to the next",
    "trend": "follow a trend in time, which explains {:.0%} of their variance",
    "series": "differ between series, which explains {:.0%} of their variance",
}
ADVICE = {
    "correlation": "The rates may lack a term, which a network can supply.",
    "independent": "To allow for such errors instead, set the noise's `correlated` to true.",
    "series": "Let a parameter vary between series, or give it a covariate.",
}


def measure_residuals(part: Predicted, correlation: Floats | None = None) -> Residuals:
    """If the noise has a `correlation`, shaped [2, draw], what that explains is taken out."""
    solved = np.flatnonzero(np.isfinite(part.values).all(axis=1))
    if not len(solved):
        return Residuals(correlation=None, trend=None, series=None)
    draws = solved[:: math.ceil(len(solved) / DRAWS)]
    residuals = _normal_scores(part._replace(values=part.values[draws], scales=part.scales[draws]))
    times, (labels, series) = part.seen.times, np.unique(part.seen.series, return_inverse=True)
    if correlation is not None:
        gaps = np.where(np.diff(series, prepend=-1), np.inf, np.diff(times, prepend=0))
        residuals = surprises(residuals, gaps, *correlation[:, draws])
    # Ranks, as samples are often taken ever further apart.
    degree = min(TREND_DEGREE, len(np.unique(times)) - 1)
    curves = np.vander(stats.rankdata(times) / len(times) - 0.5, degree + 1)
    return Residuals(
        correlation=_correlation(residuals, np.flatnonzero(np.diff(series) == 0)),
        trend=_explained(residuals, curves) if degree else None,
        series=_explained(residuals, np.eye(len(labels))[series]) if len(labels) > 1 else None,
    )


def residual_findings(
    residuals: Mapping[str, Residuals], correlated: Container[str] = ()
) -> Iterator[Finding]:
    """`correlated` names the variables whose noise already is."""
    tests = [(name, kind, it) for name, own in residuals.items() for kind, it in own if it]
    found: dict[str, list[str]] = {}
    kinds = set[str]()
    for name, kind, pattern in tests:
        if pattern.p_value < ALPHA / len(tests) and pattern.size >= LEAST[kind]:
            found.setdefault(name, []).append(WORDS[kind].format(pattern.size))
            kinds.add("series" if kind == "series" else "correlation")
            if kind != "series" and name not in correlated:
                kinds.add("independent")
    if found:
        faults = (f"The residuals of {name} {', and '.join(own)}." for name, own in found.items())
        yield Finding(
            code="residuals",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"{' '.join(faults)} The model misses something, so its intervals are "
            "probably too narrow.",
            advice=" ".join(advice for kind, advice in ADVICE.items() if kind in kinds),
        )


def _normal_scores(part: Predicted) -> Floats:
    """A count or a censored value stands for a range of quantiles, and gets one at random."""
    noise, seen, given = part.noise, part.seen, (part.values, part.scales)
    with np.errstate(all="ignore"):
        upper = noise.cumulative(*given, seen.values)
        lower = noise.cumulative(*given, seen.values - 1) if noise.counts else upper
    lower, upper = np.where(seen.sides > 0, 0, lower), np.where(seen.sides < 0, 1, upper)
    shares = lower + (upper - lower) * np.random.default_rng(0).random(upper.shape)
    return np.asarray(special.ndtri(shares.clip(EXTREME, 1 - EXTREME)))


def _correlation(residuals: Floats, firsts: Indices) -> Pattern | None:
    """Of the residuals in `firsts` with those that follow them."""
    if len(firsts) < MIN_FREEDOM:
        return None
    early, late = residuals[:, firsts], residuals[:, firsts + 1]
    sizes = np.linalg.norm(early, axis=1) * np.linalg.norm(late, axis=1)
    correlation = np.median((early * late).sum(axis=1) / sizes.clip(min=EXTREME))
    return Pattern(size=correlation, p_value=special.ndtr(-correlation * math.sqrt(len(firsts))))


def _explained(residuals: Floats, terms: Floats) -> Pattern | None:
    """By a regression on `terms`, which are shaped [observation, term]."""
    count, used = terms.shape
    if count - used < MIN_FREEDOM:
        return None
    explained = np.square(residuals @ np.linalg.qr(terms)[0]).sum(axis=1)
    share = min(1, np.median(explained / np.square(residuals).sum(axis=1).clip(min=EXTREME)))
    p_value = stats.beta.sf(share, used / 2, (count - used) / 2)
    return Pattern(size=max(0, share * count - used) / (count - used), p_value=p_value)
