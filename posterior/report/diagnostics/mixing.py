"""Rank-normalised R-hat, and bulk and tail ESS.

Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization, folding, and
localization: an improved R-hat for assessing convergence of MCMC.
"""

import math

import numpy as np

from bnode.posterior.report.diagnostics.limits import limits_for
from bnode.posterior.report.diagnostics.tracing import Traces
from bnode.posterior.report.schema.diagnostics import KineticTemperature, Mixing, Spread, Trace
from bnode.posterior.report.scoring.forecasts import Floats

WORST_TRACES = 4
# arviz-stats needs four draws of each of two chains, and a single chain has to supply both.
MIN_DRAWS = 8


def measure_mixing(traces: Traces) -> Mixing:
    values = np.concatenate([traces.log_density[None], traces.predictions])
    if not np.isfinite(values).all():
        raise FloatingPointError("some draws predict numbers that are not finite")
    _, chains, draws = values.shape
    # arviz-stats would give these a perfect ESS.
    still = (np.ptp(values, axis=2) == 0) & (draws > 1)
    stuck = still.any(axis=1)
    statistics = np.full((3, len(values)), np.nan)
    if draws >= MIN_DRAWS and not stuck.all():
        statistics[:, ~stuck] = mixing_statistics(values[~stuck])
    names = ["log density", *traces.names]

    def described(index: int) -> Trace:
        rhat, bulk, tail = (x if math.isfinite(x) else None for x in statistics[:, index])
        return Trace(
            name=names[index],
            rhat=rhat,
            ess_bulk=bulk,
            ess_tail=tail,
            values=values[index].tolist(),
        )

    rhat, bulk, tail = statistics[:, 1:]
    worst = 1 + np.argsort(-rhat, kind="stable")[:WORST_TRACES]
    return Mixing(
        steps=traces.steps,
        single_chain=chains == 1,
        quantities=len(traces.names),
        stuck_quantities=int(stuck[1:].sum()),
        stuck_chains=np.flatnonzero(still.all(axis=0)).tolist(),
        rhat=_spread(rhat, 0.9, 1),
        rhat_limit=limits_for(chains, draws).rhat if draws >= MIN_DRAWS else None,
        ess_bulk=_spread(bulk, 0.1, 0),
        ess_tail=_spread(tail, 0.1, 0),
        log_density=described(0),
        worst=[described(index) for index in worst],
    )


def measure_temperature(readings: Floats, target: float) -> KineticTemperature | None:
    """From readings shaped [chain, draw]. None if they are too few to have a standard error."""
    if readings.shape[1] < MIN_DRAWS:
        return None
    from arviz_stats.base import array_stats

    errors = array_stats.mcse(readings[:, None], method="mean")
    means = readings.mean(axis=1)
    return KineticTemperature(target=target, means=means.tolist(), standard_errors=errors.tolist())


def mixing_statistics(values: Floats) -> Floats:
    """R-hat, bulk ESS and tail ESS of quantities shaped [quantity, chain, draw]."""
    # Not at the top: it takes seconds to import, which would put off every job's first step.
    from arviz_stats.base import array_stats

    compared, half = values, values.shape[2] // 2
    if values.shape[1] == 1:
        # arviz-stats has no R-hat for one chain.
        compared = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = array_stats.rhat(compared, method="rank")
        bulk = array_stats.ess(values, method="bulk")
        tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    # Parts that each stand still, at different values, have an infinite R-hat.
    return np.stack([rhat.clip(max=np.finfo(np.float32).max), bulk, tail])


def _spread(statistic: Floats, tenth: float, worst: float) -> Spread | None:
    if not (known := statistic[np.isfinite(statistic)]).size:
        return None
    quantiles = np.quantile(known, [0.5, tenth, worst])
    return Spread(median=quantiles[0], worst_tenth=quantiles[1], worst=quantiles[2])
