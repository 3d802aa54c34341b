"""Measures how well chains have mixed, by R-hat and ESS, and sets the limits on those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report import estimators
from bnode.posterior.report.schema import (
    KineticTemperature,
    Mixing,
    ParameterSummary,
    Spread,
    Trace,
)

STRICT_RHAT, STRICT_ESS_OF_A_CHAIN = 1.01, 100
# The limits for this many draws in all, or fewer. With an ESS of 100, the Monte Carlo error of a
# mean is a tenth of the posterior's deviation.
FEW_DRAWS, LOOSE_RHAT, MIN_BULK_ESS, MIN_TAIL_ESS = 256, 1.05, 100, 50
# Where chance alone nears the limit on R-hat, that limit is this many deviations of chance.
CHANCE_DEVIATIONS = 5
# R-hat cuts a single chain into quarters, each of which needs two draws.
MIN_DRAWS = 8
# The estimators hold several copies of the values that they are given.
VALUES_AT_ONCE = 1 << 20
WORST_TRACES = 4
MAX_PARAMETERS, HISTOGRAM_BINS = 200, 30


class Limits(NamedTuple):
    """The highest R-hat and the lowest ESS that a verdict accepts."""

    rhat: float
    ess_bulk: int
    ess_tail: int


def limits_for(chains: int, draws: int, *, strict: bool = True) -> Limits:
    """The limits for statistics that were worked out from `draws` draws of each chain.

    With about a thousand draws of four chains they reach those of Vehtari et al. (2021): an R-hat
    under 1.01, and a bulk and a tail ESS of 100 a chain. Fewer draws could not meet those, even if
    they were exact. Unless they are `strict`, more draws only make the statistics less noisy.
    """
    plenty, strict_ess = max(1, strict * chains * draws / FEW_DRAWS), STRICT_ESS_OF_A_CHAIN * chains
    # For m parts of n independent draws each, R-hat ≈ 1 + (χ²ₘ₋₁ / (m − 1) − 1) / 2(n − 1).
    parts = 2 * max(chains, 2)
    chance = math.sqrt(2 / (parts - 1)) / (2 * max(1, chains * draws // parts - 1))
    return Limits(
        rhat=max(STRICT_RHAT, 1 + (LOOSE_RHAT - 1) / plenty, 1 + CHANCE_DEVIATIONS * chance),
        ess_bulk=min(strict_ess, round(MIN_BULK_ESS * plenty)),
        ess_tail=min(strict_ess, round(MIN_TAIL_ESS * plenty)),
    )


@dataclass(frozen=True)
class Traces:
    """Some named quantities and the log density, along each chain."""

    steps: list[int]
    """The step at which each draw was kept."""
    names: list[str]
    predictions: Floats
    """Shaped [quantity, chain, draw]."""
    log_density: Floats
    """Shaped [chain, draw]."""
    superchains: int = 0
    """How many starts the chains share in turn. 0 if each has its own."""
    strict: bool = True
    """False for a network, whose predictions are judged as a group and not one by one."""


def measure_mixing(traces: Traces) -> Mixing:
    """Raises a FloatingPointError if a trace is not finite."""
    values = np.concatenate([traces.log_density[None], traces.predictions])
    if not np.isfinite(values).all():
        raise FloatingPointError("some draws predict numbers that are not finite")
    _, chains, draws = values.shape
    still = (np.ptp(values, axis=2) == 0) & (draws > 1)
    names, statistics = ["log density", *traces.names], _statistics(values)

    def trace(index: int) -> Trace:
        own = _by_name(statistics[:, index])
        return Trace(name=names[index], values=values[index].tolist(), **own)

    rhat, bulk, tail = statistics[:, 1:]
    limits, nested = limits_for(chains, draws, strict=traces.strict), np.full(len(values), np.nan)
    if traces.superchains and draws >= MIN_DRAWS:
        for rows in _moving(values):
            nested[rows] = estimators.nested_rhat(values[rows], traces.superchains)
    return Mixing(
        steps=traces.steps,
        single_chain=chains == 1,
        quantities=len(traces.names),
        stuck_quantities=int(still[1:].any(axis=1).sum()),
        stuck_chains=np.flatnonzero(still.all(axis=0)).tolist(),
        rhat=_spread(rhat, 0.9, 1),
        rhat_limit=limits.rhat if draws >= MIN_DRAWS else None,
        ess_bulk=_spread(bulk, 0.1, 0),
        ess_tail=_spread(tail, 0.1, 0),
        log_density=trace(0),
        worst=[trace(1 + index) for index in np.argsort(-rhat, kind="stable")[:WORST_TRACES]],
        ess_limits=limits[1:],
        nested_rhat=_spread(nested[1:], 0.9, 1),
        nested_rhat_of_log_density=nested[0] if np.isfinite(nested[0]) else None,
    )


def summarise(names: Sequence[str], values: Floats) -> dict[str, ParameterSummary]:
    """The summary of each named parameter, from values shaped [parameter, chain, draw]."""
    summaries = {}
    for name, own, statistics in zip(names, values, _statistics(values).T, strict=True):
        least, q05, q50, q95, most = np.quantile(own, [0.005, 0.05, 0.5, 0.95, 0.995])
        counts, edges = np.histogram(own, HISTOGRAM_BINS, (least, most))
        summaries[name] = ParameterSummary(
            mean=own.mean(),
            sd=own.std(ddof=own.size > 1),
            **{"q05": q05, "q50": q50, "q95": q95, **_by_name(statistics)},
            edges=edges.tolist(),
            density=(counts / (own.size * np.diff(edges))).tolist(),
        )
    return summaries


def measure_temperature(readings: Floats, target: float) -> KineticTemperature | None:
    """Averages kinetic temperatures shaped [chain, draw]. None if too few for a standard error."""
    if readings.shape[1] < MIN_DRAWS:
        return None
    means, errors = readings.mean(axis=1), estimators.standard_error(readings[:, None])
    return KineticTemperature(target=target, means=means.tolist(), standard_errors=errors.tolist())


def _statistics(values: Floats) -> Floats:
    """R-hat, bulk ESS and tail ESS shaped [3, quantity], of values shaped [quantity, chain, draw].

    They are NaN if the draws are too few, and for a quantity that stands still in some chain, which
    would otherwise have a perfect ESS.
    """
    statistics = np.full((3, len(values)), np.nan)
    if values.shape[2] < MIN_DRAWS:
        return statistics
    for rows in _moving(values):
        some = values[rows].astype(np.float64)
        # Parts that each stand still, at different values, have an infinite R-hat.
        rhat = estimators.rhat(some).clip(max=np.finfo(np.float32).max)
        statistics[:, rows] = rhat, estimators.bulk_ess(some), estimators.tail_ess(some)
    return statistics


def _moving(values: Floats) -> list[NDArray[np.intp]]:
    """The quantities that are finite and move in every chain, a few at a time."""
    moving = np.flatnonzero(np.ptp(values, axis=2).all(axis=1) & np.isfinite(values).all((1, 2)))
    at_once = max(1, VALUES_AT_ONCE // math.prod(values.shape[1:]))
    return [moving[first : first + at_once] for first in range(0, len(moving), at_once)]


def _by_name(statistics: Floats) -> dict[str, Any]:
    known = (value if math.isfinite(value) else None for value in statistics)
    return dict(zip(Limits._fields, known, strict=True))


def _spread(statistic: Floats, tenth: float, worst: float) -> Spread | None:
    if not (known := statistic[np.isfinite(statistic)]).size:
        return None
    quantiles = np.quantile(known, [0.5, tenth, worst])
    return Spread(median=quantiles[0], worst_tenth=quantiles[1], worst=quantiles[2])
