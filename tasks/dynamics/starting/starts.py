"""Where the chains start: far enough apart for R-hat to notice if they fail to mix."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from bnode.data.dynamics.observations import Observations
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.dynamics.findings import COMPARABLE_SHARE
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.tasks.dynamics.sampling.curvature import LinearMap, hessian, is_small
from bnode.tasks.dynamics.starting.modes import NEGLIGIBLE_SHARE, Modes
from bnode.tasks.dynamics.starting.pilot import pilot
from bnode.tasks.dynamics.starting.warm_start import Peak, WarmStart, polish, to_all_windows
from bnode.training.chains.pool import Threads

# A start is drawn about its mode with this many times the posterior's deviation.
DISPERSION = 2.0
# It comes closer until the log density has fallen at most this many times as far as a normal's.
MAX_FALL, MAX_HALVINGS = 4, 30
# The fits that look for further modes of a small model, over all chains together.
SCOUTS = 48
# A straggler's log density is this much lower for each observation: its errors are a tenth larger.
STRAGGLING = 0.1
# On a CPU, a network first learns from only this many windows, if a record has over twice as many.
SOME_WINDOWS = 12
# Up to this many of them are where a variable goes highest, and as many where it goes lowest.
EXTREME_WINDOWS = 4

logger = logging.getLogger(__name__)


def find_starts(
    models: Sequence[DynamicsModel], generators: Sequence[Generator], pool: Threads
) -> tuple[list[Floats], Modes | None]:
    """Each chain's first position, and the modes if the model is small and has several."""
    logger.info("Warm start. The first on a machine also compiles the kernels")
    whole, models = models, list(map(_part_to_fit, models))
    model, numbers = models[0], range(len(models))

    def search(number: int) -> list[Peak]:
        warm_start = WarmStart(models[number], generators[number], pool.check)
        scouts = math.ceil(SCOUTS / len(models)) if is_small(model) else 0
        own = warm_start.fits()
        return own + warm_start.scouts(scouts, max(own, key=lambda fit: fit.log_density))

    fits, modes = [fit for found in pool.each(search, numbers) for fit in found], None
    if is_small(model):
        modes = Modes.among(fits, model, pool.check)
        heaviest = np.argsort(-modes.shares)[: max(1, (modes.shares >= COMPARABLE_SHARE).sum())]
        peaks = list(modes.peaks[np.resize(heaviest, len(models))])
    else:
        peaks = _far_apart(fits, model, len(models))
    if model.layout.varying:
        peaks = pool.each(lambda n: pilot(models[n], peaks[n], generators[n], pool.check), numbers)
    elif not model.spec.model.networks:  # A network's fits are far apart as they are.
        peaks = pool.each(lambda n: _disperse(models[n], peaks[n], generators[n]), numbers)
    elif model.spec.data.window:
        peaks = pool.each(lambda n: polish(models[n], peaks[n], pool.check), numbers)
        peaks = _without_stragglers(peaks, model)
    if model is not whole[0]:

        def widen(n: int) -> Floats:
            position = to_all_windows(whole[n], peaks[n], generators[n], pool.check)
            return polish(whole[n], position, pool.check)

        peaks = _without_stragglers(pool.each(widen, numbers), whole[0])
    return peaks, modes if modes and len(modes) > 1 else None


def _part_to_fit(model: DynamicsModel) -> DynamicsModel:
    """A few windows of a long record teach a network nearly as much as all of them."""
    spec, count = model.spec, len(model.measurements.series)
    is_long = spec.data.window and count > 2 * SOME_WINDOWS
    if model.solves_side_by_side or not (is_long and spec.model.networks):
        return model
    return model.on_some(_telling_windows(model.measurements.fitted, count))


def _telling_windows(seen: Observations, count: int) -> Integers:
    """Those in which each variable goes highest and lowest, and then others at random.

    A network would not foresee what happens beyond the range that it has learned.
    """
    rankings = [
        list(dict.fromkeys(own.series[np.argsort(sign * own.values)].tolist()))[:EXTREME_WINDOWS]
        for own in (seen.take(seen.columns == column) for column in np.unique(seen.columns))
        for sign in (1, -1)
    ]
    extreme = [window for tied in zip(*rankings, strict=False) for window in tied]
    chosen = dict.fromkeys([*extreme, *np.random.default_rng(0).permutation(count)])
    return np.sort(list(chosen)[:SOME_WINDOWS])


def _far_apart(fits: Sequence[Peak], model: DynamicsModel, count: int) -> list[Floats]:
    """The best fit, and then those whose named parameters differ most from the ones before.

    With no measure of a mode's mass, its height has to tell whether it matters.
    """
    fits = sorted(fits, key=lambda fit: -fit.log_density)
    least = fits[0].log_density + math.log(NEGLIGIBLE_SHARE)
    # Chains that share a fit would hide a network's other modes.
    wanted = count if model.spec.model.networks else 1
    positions = [
        fit.position for rank, fit in enumerate(fits) if rank < wanted or fit.log_density > least
    ]
    points, chosen = np.array(positions)[:, ~model.layout.where(".weight", ".bias")], [0]
    gaps = np.full(len(positions), np.inf)
    while len(chosen) < min(count, len(positions)):
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen[-1]], axis=1))
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return [positions[index] for index in np.resize(chosen, count)]


def _without_stragglers(peaks: Sequence[Floats], model: DynamicsModel) -> list[Floats]:
    """As many peaks, with the good ones taking turns in place of those that hold no mass.

    On a long record no chain would leave such a peak, and its draws would spoil the forecasts.
    """
    heights = np.array([model(peak)[0] for peak in peaks])
    good = np.flatnonzero(heights >= heights.max() - STRAGGLING * model.observations)
    return [peaks[index] for index in np.resize(good, len(peaks)).tolist()]


def _disperse(model: DynamicsModel, peak: Floats, generator: Generator) -> Floats:
    normal = DISPERSION * generator.normal(size=len(peak))
    move = LinearMap.whitening(hessian(model, peak)).of_move(normal)
    least = model(peak)[0] - MAX_FALL * normal @ normal / 2
    nearer = (peak + move / 2**halvings for halvings in range(MAX_HALVINGS))
    return next((position for position in nearer if model(position)[0] > least), peak.copy())
