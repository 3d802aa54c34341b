"""Looks for single draws that blew up, which the scores of the whole mixture can hide."""

import math
from collections.abc import Iterator
from itertools import chain as chained
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.report.schema.diagnostics import AbsurdDraws
from bnode.posterior.report.scoring.chosen_draws import ChosenDraws
from bnode.posterior.report.scoring.classes import blind_nll
from bnode.posterior.report.scoring.forecasts import ValueForecast
from bnode.posterior.report.scoring.subsets import Subset
from bnode.posterior.storage.shards import Draw

# A constant is easily fitted, so no posterior holds a draw with this many times its error.
ABSURD_RATIO = 10


def find_absurd_draws(
    draws: ChosenDraws, fitted: Subset, training_labels: NDArray[Any], searched_bytes: int
) -> AbsurdDraws | None:
    """Tries each chosen draw on the `fitted` examples. None if all of them are sound.

    A chain can blow up and recover between two chosen draws. So up to `searched_bytes` of the
    stored draws are read too, and each chain's draw with the largest weight is tried as well.
    """
    constant: float | NDArray[Any]
    if classes := draws.manifest.classes:
        constant = max(blind_nll(training_labels, fitted.labels, len(classes)), math.log(2))
    else:
        spread = training_labels.std(axis=0)
        constant = np.where(spread > 0, spread, np.inf)
    chosen = ((chain, draws.indices[place], draw) for chain, place, draw in draws)
    ratios = {
        (chain, index): _error_ratio(draws.drawn.forecast(draw, fitted.inputs), fitted, constant)
        for chain, index, draw in chained(chosen, _largest_draws(draws, searched_bytes))
    }
    if not (absurd := [place for place, ratio in ratios.items() if ratio > ABSURD_RATIO]):
        return None
    return AbsurdDraws(
        checked=len(ratios),
        count=len(absurd),
        chains=sorted({chain for chain, _ in absurd}),
        first_step=draws.stored.steps()[min(index for _, index in absurd)],
        worst_ratio=max(ratios.values()),
    )


def _error_ratio(forecast: Any, fitted: Subset, constant: Any) -> float:
    """A draw's error over a constant's: the NLL, or the worst target's RMSE with noise included."""
    with np.errstate(all="ignore"):
        if isinstance(forecast, ValueForecast):
            squares = np.square(forecast.means - fitted.labels).mean(axis=0) + forecast.noise**2
            ratio = float(np.max(np.sqrt(squares) / constant))
        else:
            ratio = float(-forecast.log_density(fitted.labels).mean() / constant)
    return math.inf if math.isnan(ratio) else ratio


def _largest_draws(draws: ChosenDraws, searched_bytes: int) -> Iterator[tuple[int, int, Draw]]:
    """Each chain's number, and the index and values of its draw with the largest weight."""
    stored, manifest = draws.stored, draws.manifest
    affordable = searched_bytes // (manifest.draw_bytes * manifest.chains)
    if min(affordable, stored.count) <= len(draws.indices):
        return
    indices = range(0, stored.count, math.ceil(stored.count / affordable))
    weights = manifest.parameters.keys() - manifest.buffers

    def largest_weight(indexed: tuple[int, Draw]) -> float:
        draws.raise_if_stopped()
        return max(float(np.abs(indexed[1][name]).max(initial=0)) for name in weights)

    for chain in range(manifest.chains):
        indexed = zip(indices, stored.read(indices, [chain]), strict=True)
        yield chain, *max(indexed, key=largest_weight)
