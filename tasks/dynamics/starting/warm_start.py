"""Finds peaks of the posterior for the chains to start from, by fitting ever more of each series.

Fitted all at once, a path that is out of phase with an oscillation does best by flattening to the
mean, and stays there. Over a short horizon no path is out of phase, and each fit then predicts a
little further. Meanwhile the noise is held fixed, or it would grow to explain whatever is missed.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.optimize import minimize

from bnode.models.dynamics.model import DynamicsModel
from bnode.solvers.dynamics.program import Floats
from bnode.training.failures import FailedSolveError

# The first horizon holds this many distinct times, and each later one this many times as many.
FIRST_TIMES, GROWTH = 4, 1.4
STAGE_ITERATIONS, LAST_ITERATIONS = 50, 200
# For each of a chain's fits, the share of the horizons that it skips: in a small model, in a
# larger, and with latent states. A short horizon often teaches a fit to do without those.
SMALL_FITS, LARGE_FITS, LATENT_FITS = (0, 0.25, 0.5, 0.75), (0, 0.25), (0, 1, 1, 1)
# Many windows tell enough even over a short horizon, and seldom fit well without one.
WINDOWED_FITS = (0, 0, 1)
SMALL_MODEL = 50
MAX_GUESSES = 100
# The share of each prior's tails that a scout's guess avoids.
SCOUT_TAIL = 0.01
# Weights that the data so far do not need shrink to 0, a saddle that they would never leave.
SHAKE = 0.05
# Polishing takes an iteration for this share of burn-in's moves, up to so many. A long record's
# gradient is dear, so it pays to remember more of them than the usual ten.
POLISHING_SHARE, MOST_POLISHING = 0.15, 2000
# A fit of only some windows is cheap, and then gets this many.
POLISHING_OF_SOME = 1000
# The other windows' initial states start near their priors' medians, and take these at a horizon.
CENTRAL_TAIL, STATE_ITERATIONS = 0.49, 20
POLISHING_OPTIONS = {"maxcor": 60, "ftol": 1e-9}
# Stands for infinity, which L-BFGS-B's line search cannot back away from.
PENALTY = 1e6


class Peak(NamedTuple):
    log_density: float
    position: Floats


class WarmStart:
    def __init__(
        self, model: DynamicsModel, generator: Generator, check: Callable[[], None]
    ) -> None:
        """`check` is called often, and may raise in order to stop."""
        self._model, self._generator, self._check = model, generator, check
        self._stages = list(map(model.up_to, horizons(model.measurements.fitted.times)))
        self._is_noise, self._is_weight = model.is_scale, model.layout.where(".weight", ".bias")
        self._failure = ""

    def fits(self) -> list[Peak]:
        """Later fits skip the first horizons, over which all guesses tend to become alike."""
        shares = self._skipped_shares()
        count, horizons, fits = len(shares), len(self._stages), list[Peak]()
        for attempt in range(MAX_GUESSES):
            skipped = min(int(shares[len(fits)] * horizons), horizons - 1)
            if fit := self._fit(self._model.init(self._generator), self._stages[skipped:]):
                fits.append(fit)
            if len(fits) == count or (fits and attempt >= 4 * count):
                break
        if not fits:
            raise FailedSolveError(
                f"None of {MAX_GUESSES} guesses from the priors led to a path through the data. "
                f"In the last, {self._failure}. Check the rates' signs and units, and narrow or "
                "bound the priors."
            )
        return fits

    def scouts(self, count: int, best: Peak) -> list[Peak]:
        """Fits of all the data at once, from up to so many guesses that range widely.

        They look for other modes, since growing horizons lead most guesses to the same one. Their
        noise is held at that of the `best` fit, as a larger one would blur two modes into one.
        """
        guesses = (self._model.init(self._generator, SCOUT_TAIL) for _ in range(count))
        starts = (np.where(self._is_noise, best.position, guess) for guess in guesses)
        fits = (self._fit(start, self._stages[-1:]) for start in starts)
        return [fit for fit in fits if fit]

    def _skipped_shares(self) -> tuple[float, ...]:
        model = self._model
        if model.spec.data.window and model.spec.model.networks:
            return WINDOWED_FITS
        if model.spec.model.latent_states:
            return LATENT_FITS
        return SMALL_FITS if model.layout.size <= SMALL_MODEL else LARGE_FITS

    def _fit(self, position: Floats, stages: list[DynamicsModel]) -> Peak | None:
        for stage in stages:
            shaken = position + SHAKE * self._is_weight * self._generator.normal(size=len(position))
            if math.isfinite(stage(shaken)[0]):
                position = shaken
            elif not math.isfinite(stage(position)[0]):
                self._failure = stage.failure()
                return None
            position = _climb(
                stage, position, ~self._is_noise, STAGE_ITERATIONS, self._check
            ).position
        # A population has no peak in its scales: with enough spread, its series need no noise.
        is_held = self._is_noise & bool(self._model.layout.varying)
        if self._is_weight.any():  # Fits are told apart by their paths, which correlation blurs.
            is_held |= self._model.layout.where(".noise.share", ".noise.time")
        return _climb(stages[-1], position, ~is_held, LAST_ITERATIONS, self._check)


def polish(model: DynamicsModel, start: Floats, check: Callable[[], None]) -> Floats:
    """Climbs on from a long record's fit, as its posterior is too narrow for a sampler to find."""
    spec, windows = model.spec, len(model.measurements.series)
    moves = spec.run.burn_in * getattr(spec.sampler, "substeps", 1)
    passes = moves * (spec.data.batch_size or windows) / windows
    iterations = min(MOST_POLISHING, math.ceil(POLISHING_SHARE * passes))
    if len(model.problem.batch) < windows:
        iterations = POLISHING_OF_SOME
    return _climb(
        model, start, np.ones(len(start), bool), iterations, check, POLISHING_OPTIONS
    ).position


def to_all_windows(
    model: DynamicsModel, start: Floats, generator: Generator, check: Callable[[], None]
) -> Floats:
    """From a fit of some windows, finds the initial state of every one under the same rates."""
    is_initial = model.layout.where(".initial")
    position = np.where(is_initial, model.init(generator, CENTRAL_TAIL), start)
    for horizon in horizons(model.measurements.fitted.times)[::2]:
        position = _climb(
            model.up_to(horizon), position, is_initial, STATE_ITERATIONS, check
        ).position
    return position


def _climb(
    model: DynamicsModel,
    start: Floats,
    free: NDArray[np.bool_],
    iterations: int,
    check: Callable[[], None],
    options: Mapping[str, float] = {"ftol": 1e-6},
) -> Peak:
    """By L-BFGS, in the `free` coordinates."""
    best = first = Peak(model(start)[0], start)
    # All series bear on a shared coordinate, which is so much sharper than a series' own value.
    is_own = model.layout.where(".series")[free]
    units = np.where(is_own, math.sqrt(len(model.measurements.series)), 1)

    def loss(coordinates: Floats) -> tuple[float, Floats]:
        nonlocal best
        check()
        position = start.copy()
        position[free] = coordinates * units
        density, gradient = model(position)
        if density > best.log_density:
            best = Peak(density, position)
        if not math.isfinite(density):
            return PENALTY + 2 * abs(first.log_density), np.zeros_like(coordinates)
        return -density, -gradient[free] * units

    if free.any():
        options = {"maxiter": iterations, **options}
        minimize(loss, start[free] / units, jac=True, method="L-BFGS-B", options=options)
    return best


def horizons(times: Floats) -> Floats:
    distinct = np.unique(times[times > 0])
    stages = 1 + max(0, math.ceil(math.log(len(distinct) / FIRST_TIMES, GROWTH)))
    counts = np.ceil(len(distinct) / GROWTH ** np.arange(stages)).astype(int)
    return distinct[np.unique(counts).astype(np.int64) - 1]
