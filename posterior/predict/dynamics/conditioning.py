"""Infers what is a new series' own from its first observations, under one draw after another.

That is its initial state, and its values of the parameters that vary. All that the series share
stays as it was drawn, so the new observations teach the model nothing else.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize

from bnode.data.dynamics.observations import Measurements, Observations
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.predict.dynamics.draws import Draws
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.posterior.storage.shards import Draw
from bnode.samplers.sampler import Density, Floats
from bnode.spec.dynamics.dataset import Clock, SeriesInfo
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.section import FieldError

# Metropolis's steps for each draw. Their proposals are Student's t about the peak.
STEPS, DEGREES = 24, 4
# The differences for the Hessian, and its least curvature. A standard normal prior alone has 1.
REACH, MIN_CURVATURE = 1e-4, 0.1
ITERATIONS = 50
# Stands for infinity, which L-BFGS-B's line search cannot back away from.
PENALTY = 1e12
# A forecast is doubted if over this share of its observations lie in so thin a tail.
MOST_MISSED, IMPLAUSIBLE = 0.2, 1e-4


@dataclass(frozen=True)
class ConditionedDraws:
    """Draws in which the series at `index` has other values of its own."""

    draws: Iterable[Draw]
    index: int
    names: list[str]
    values: Floats
    """Shaped [draw, name]. A row is NaN if that draw cannot explain the observations."""

    def __iter__(self) -> Iterator[Draw]:
        for draw, row in zip(self.draws, self.values, strict=True):
            changed = {name: np.array(draw[name], np.float64) for name in self.names}
            for array, value in zip(changed.values(), row, strict=True):
                array.flat[self.index] = value
            yield dict(draw) | changed


def condition(
    draws: Draws,
    index: int,
    series: SeriesInfo,
    request: ForecastRequest,
    progress: Callable[[float], None],
) -> ConditionedDraws:
    """The draws, given what the request has `observed` of that series. Raises a FieldError."""
    assert isinstance(draws.spec, SeriesSpec)  # Draws of the priors are never asked this.
    spec, seen = _with_initial(draws.spec, request), _observations(draws.spec, series, request)
    held_out = np.zeros(len(seen.times), bool)
    model = DynamicsModel(spec, Measurements(spec.data, [series], seen, held_out, None, ()))
    places = model.layout.places
    names = [name for name in places if name.endswith((".initial", ".series"))]
    if not names:
        message = "No initial state is inferred and no parameter varies, so these tell nothing."
        raise FieldError("observed", message)
    free, rows = np.array([places[name].item() for name in names]), list[Floats]()
    guess, generator = np.zeros(model.layout.size), np.random.default_rng([0, 2])
    usual = model.init(generator, tail=0.5)[free]
    for draw in draws:
        for name, at in places.items():
            guess[at] = np.ravel(draw[name])[index] if name in names else draw[name]
        position = model.position(guess)

        def density(own: Floats, position: Floats = position) -> tuple[float, Floats]:
            position[free] = own
            value, gradient = model(position)
            return value, gradient[free]

        position[free] = _sample(density, usual, generator)
        rows.append(model.values(position)[free])
        progress(len(rows) / len(draws))
    if np.isnan(rows).all():
        message = "No draw can explain these: check their units, and that the noise allows them."
        raise FieldError("observed", message)
    return ConditionedDraws(draws, index, names, np.array(rows))


def doubts(system: DrawnSystem, index: int, request: ForecastRequest) -> Iterator[str]:
    """Warnings about a new series, whose `system` has the draws that `condition` gave."""
    spec, series = system.spec, system.series[index]
    clock = Clock(spec.data.time_unit)
    borrowed = [name for name in spec.data.inputs if name not in request.inputs]
    if borrowed and request.series is None:
        yield f"This follows the fitted record's {', '.join(borrowed)}: give its own in inputs."
    for name, given in request.observed.items():
        times = np.array([clock.read(time, "observed") - series.start for time in given.times])
        paths = system.paths(index, times, initial=request.initial)
        noise = system.equations.noises[name]
        drawn, values = (paths.variables[name], paths.noise[name]), np.array(given.values)
        with np.errstate(all="ignore"):
            below = noise.cumulative(*drawn, values)
            above = 1 - noise.cumulative(*drawn, values - noise.counts)
        tails = np.nan_to_num([below, above]).mean(axis=1).min(axis=0)
        if (missed := (tails < IMPLAUSIBLE).sum()) > MOST_MISSED * len(values):
            yield (
                f"The model misses {missed} of the {len(values)} observations of {name} by far "
                "more than its noise, so do not trust this forecast. Check their units, and that "
                f"the series starts at {clock.show(series.start)}."
            )


def _with_initial(spec: SeriesSpec, request: ForecastRequest) -> SeriesSpec:
    states = {
        name: state.model_copy(update={"initial": request.initial.get(name, state.initial)})
        for name, state in spec.model.states.items()
    }
    return spec.model_copy(update={"model": spec.model.model_copy(update={"states": states})})


def _observations(spec: SeriesSpec, series: SeriesInfo, request: ForecastRequest) -> Observations:
    """One that is at the very time of a dose comes after it, as in a forecast."""
    clock, rows = Clock(spec.data.time_unit), []
    for name, given in request.observed.items():
        key, column = f"observed.{name}", list(spec.data.observe).index(name)
        elapsed = [clock.read(time, f"{key}.times") - series.start for time in given.times]
        if len(elapsed) != len(given.values) or min(elapsed) < 0:
            message = f"Give times from {clock.show(series.start)} on, and one value for each."
            raise FieldError(key, message)
        counts = (value >= 0 and not value % 1 for value in given.values)
        if spec.model.noises[name].counts and not all(counts):
            raise FieldError(f"{key}.values", "These are counts: give whole numbers from 0.")
        rows += [(time, column, value) for time, value in zip(elapsed, given.values, strict=True)]
    times, columns, values = np.transpose(sorted(rows))
    zeros = np.zeros(len(times), np.int64)
    ranks = np.array([sum(dose.elapsed <= time for dose in series.doses) for time in times])
    return Observations(zeros, times, columns.astype(np.int64), values, zeros, ranks)


def _sample(density: Density, start: Floats, generator: Generator) -> Floats:
    """One draw from a density of a few coordinates, or NaN if it is 0 at the `start`."""

    def loss(point: Floats) -> tuple[float, Floats]:
        value, gradient = density(point)
        return (-value, -gradient) if math.isfinite(value) else (PENALTY, 0 * point)

    if not math.isfinite(density(start)[0]):
        return start * math.nan
    peak = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    hessian = np.array([loss(peak.x + move)[1] - peak.jac for move in REACH * np.eye(len(start))])
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / (2 * REACH))
    factor = axes / np.sqrt(abs(curvatures).clip(min=MIN_CURVATURE))
    point, weight = peak.x, -math.inf
    for _ in range(STEPS):
        move = generator.normal(size=len(start)) / math.sqrt(generator.chisquare(DEGREES) / DEGREES)
        proposal, tail = peak.x + factor @ move, math.log1p(move @ move / DEGREES)
        proposed = density(proposal)[0] + (DEGREES + len(start)) / 2 * tail
        if proposed - weight > -generator.exponential():
            point, weight = proposal, proposed
    return np.asarray(point)
